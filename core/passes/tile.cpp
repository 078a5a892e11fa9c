#include "core/passes/tile.h"

#include "core/support/error.h"

namespace megaloom {
namespace {

/// Gives each task of a per-token grid several tokens, so that a worker waits and signals once for all of its share.
void group_tokens(TaskGrid& grid, const Target& target) {
  int64_t per_token = 1;
  for (std::size_t axis = 1; axis < grid.shape.size(); ++axis) per_token *= grid.shape[axis].size;
  const int64_t tokens = ceil_div(target.batch, std::max<int64_t>(target.workers / per_token, 1));
  grid.shape.front() = Extent(kTokens, tokens);
  for (Access& access : grid.accesses) {
    for (Span& span : access.region) {
      if (span.axis == 0) span.length = tokens;
    }
  }
}

template <class Op>
TaskGrid grid_of(const Op& op, const TileContext& context) {
  if constexpr (requires { op.tile(context); }) return op.tile(context);
  throw Bug("{} must be split before it is tiled", Op::kName);
}

/// A grid's edges may read its grouping, so its tasks do. Whoever reads a grid of blocks takes over its grouping.
void add_group_reads(std::vector<TaskGrid>& grids) {
  std::map<TensorId, Grouping> written_in_blocks;
  for (TaskGrid& grid : grids) {
    for (const Access& access : std::vector(grid.accesses)) {
      if (access.writes() && grid.has_blocks()) written_in_blocks[access.tensor] = grid.grouping;
      if (access.mode != AccessMode::kRead || !written_in_blocks.contains(access.tensor)) continue;
      grid.grouping = written_in_blocks.at(access.tensor);
      grid.group_use = GroupUse::kLists;
      grid.accesses.push_back({AccessMode::kRead, grid.grouping.keys.tensor, {access.region[0], {}, {}}});
    }
    if (grid.has_blocks() || grid.group_use == GroupUse::kLists) {
      grid.accesses.push_back({AccessMode::kRead, grid.grouping.table.tensor, Region(2)});
    }
  }
}

bool fills_large_pages(const Graph& graph) {
  return std::ranges::none_of(graph.tensors, [](const Tensor& one) { return one.is_matrix() && one.width() <= 768; });
}

/// A stage is as large as the matmuls need: scales add to it, and lossless weights leave a quarter of it free.
int64_t stage_bytes(const Plan& plan, int64_t nominal) {
  int64_t bytes = 0;
  for (const TaskGrid& grid : plan.grids) bytes = std::max(bytes, round_up(grid.tile.page_bytes, 128));
  return bytes > 0 ? bytes : nominal;
}

void size_ring(Plan& plan, KnobReader& knobs) {
  // More adds no bandwidth and slows every signal. Signals matter more as the weights between two of them shrink.
  const int bits = plan.graph.fewest_bits();
  const bool is_short = !plan.tiles.is_wide() && (bits == 4 || (bits == 8 && !plan.graph.routers.empty()));
  const int64_t bytes_in_flight = int64_t{plan.is_bound_by_latency() || is_short ? 32 : 48} * 1024;
  SharedLayout& shared = plan.shared;
  shared.places = plan.tiles.is_wide() || plan.target.batch <= kMmaTokens ? kMmaTokens : kMaxNarrowBatch;
  shared.scratch_bytes = SharedLayout::kPlannerBytes;
  for (const TaskGrid& grid : plan.grids) {
    shared.scratch_bytes = std::max(shared.scratch_bytes, round_up(grid.tile.scratch_bytes, 128));
    // An odd number, since a loader that is short of registers copies a record in two halves.
    shared.operands = std::max({shared.operands, grid.operand_count(), TaskGrid::kGroupOperands}) | 1;
  }
  const auto pages_in = [&shared](int64_t bytes) {
    const int64_t pages = (bytes - shared.control_bytes() - shared.scratch_bytes) / shared.page_bytes;
    return static_cast<int>(std::min<int64_t>(pages, SharedLayout::kMaxRingPages));
  };
  const int most = pages_in(plan.target.arch.shared_bytes);
  if (most < 1) {
    throw InputError("the tiles need {} bytes of shared memory, which leaves no room for a ring stage of {}",
                     shared.scratch_bytes, shared.page_bytes);
  }
  // A dependent kernel can start early only if its block fits beside the running one.
  const bool overlaps =
      plan.mode == LaunchMode::kGraph && plan.target.arch.overlaps_launches && !plan.trades_registers();
  const int preferred = overlaps ? pages_in(plan.target.arch.shared_bytes / 2 - 1024) : most;
  shared.ring_pages = knobs.number("ring_pages", {1, most, {most / 2, most - 2, most}}, preferred,
                                   "stages of the ring in shared memory: how far the loader prefetches");
  shared.pages_in_flight = knobs.number("pages_in_flight", {1, shared.ring_pages, {1, 2, 3, 4}},
                                        static_cast<int>(ceil_div(bytes_in_flight, shared.page_bytes)),
                                        "ring stages that an SM has requested and not yet received");
}

}  // namespace

void tile(Plan& plan, KnobReader& knobs) {
  const bool wide = plan.tiles.is_wide();
  // Many tokens take long to multiply, and 4-bit and lossless weights to widen: those warps have no time for more
  // handshakes.
  const int bits = plan.graph.fewest_bits();
  const bool likes_large_pages =
      wide || plan.trades_registers() || ((plan.target.batch > 4 || bits == 16) && !plan.graph.routers.empty()) ||
      plan.is_bound_by_latency() || bits == 4 || (bits == 12 && fills_large_pages(plan.graph));
  const char* usual_kb = likes_large_pages && !plan.target.arch.is_small() ? "32" : "16";
  const int64_t page_bytes = std::stoll(knobs.choose("page_kb", {"16", "32"}, usual_kb, "size of a ring stage")) * 1024;
  // Not searched: candidates share one resident cache.
  plan.kv_page_tokens = knobs.number("kv_page", {1, 1024}, 64, "positions in a page of the KV cache");
  for (const Node& node : plan.graph.nodes) {
    const TileContext context = {plan.graph.tensors,
                                 plan.target,
                                 knobs,
                                 node.role,
                                 page_bytes,
                                 plan.kv_page_tokens,
                                 plan.transfer_workers,
                                 plan.mode != LaunchMode::kGraph};
    TaskGrid& grid = plan.grids.emplace_back(std::visit([&](const auto& op) { return grid_of(op, context); }, node.op));
    grid.name = node.name();
    grid.role = node.role;
    if ((wide || plan.target.batch > kMaxNarrowBatch) && grid.shape.front() == Extent(kTokens))
      group_tokens(grid, plan.target);
  }
  add_group_reads(plan.grids);
  plan.shared.page_bytes = stage_bytes(plan, page_bytes);
  size_ring(plan, knobs);
}

}  // namespace megaloom
