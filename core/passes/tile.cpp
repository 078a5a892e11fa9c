#include "core/passes/tile.h"

#include "core/support/error.h"

namespace megaloom {
namespace {

void size_ring(Plan& plan, KnobReader& knobs) {
  constexpr int64_t kBytesInFlight = int64_t{48} * 1024;  // more adds no bandwidth and slows every signal
  SharedLayout& shared = plan.shared;
  for (const TaskGrid& grid : plan.grids) {
    shared.scratch_bytes = std::max(shared.scratch_bytes, round_up(grid.tile.scratch_bytes, 128));
  }
  const auto pages_in = [&shared](int64_t bytes) {
    const int64_t pages = (bytes - SharedLayout::kControlBytes - shared.scratch_bytes) / shared.page_bytes;
    return static_cast<int>(std::min<int64_t>(pages, SharedLayout::kMaxRingPages));
  };
  const int most = pages_in(plan.target.shared_bytes);
  if (most < 1) {
    throw InputError("the tiles need {} bytes of shared memory, which leaves no room for a ring page of {}",
                     shared.scratch_bytes, shared.page_bytes);
  }
  // A dependent kernel can start early only if its block fits beside the running one.
  const int preferred = plan.mode == LaunchMode::kGraph ? pages_in(plan.target.shared_bytes / 2 - 1024) : most;
  shared.ring_pages = knobs.number("ring_pages", {1, most, {most / 2, most - 2, most}}, preferred,
                                   "pages of shared memory that the loader fills ahead");
  shared.pages_in_flight = knobs.number("pages_in_flight", {1, shared.ring_pages, {2, 3, 4, 6}},
                                        static_cast<int>(ceil_div(kBytesInFlight, shared.page_bytes)),
                                        "pages that a worker has requested and not yet received");
}

}  // namespace

void tile(Plan& plan, KnobReader& knobs) {
  plan.shared.page_bytes = std::stoll(knobs.choose("page_kb", {"16", "32"}, "16", "size of a ring page")) * 1024;
  for (const Node& node : plan.graph.nodes) {
    const TileContext context = {plan.graph.tensors, plan.target, knobs, node.role, plan.shared.page_bytes};
    TaskGrid& grid = plan.grids.emplace_back(std::visit([&](const auto& op) { return op.tile(context); }, node.op));
    grid.name = node.name();
    grid.role = node.role;
  }
  size_ring(plan, knobs);
}

}  // namespace megaloom
