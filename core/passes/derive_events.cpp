#include "core/passes/derive_events.h"

#include <numeric>

namespace megaloom {
namespace {

/// A step that divides every boundary of the span.
int64_t common_step(int64_t step, const Span& span) {
  for (const int64_t boundary : {span.offset, span.length, span.limit}) {
    if (boundary != Span::kUnbounded) step = std::gcd(step, boundary);
  }
  return step;
}

EventTensor::Axis finest_axis(const Extent& extent, std::size_t dim, const EventTensor& events) {
  int64_t block = 0;
  for (const auto* edges : {&events.notifiers, &events.waiters}) {
    for (const Edge& edge : *edges) block = common_step(block, edge.region[dim]);
  }
  return {extent, block == 0 ? Span::kUnbounded : block};
}

/// What is sent is awaited by token, from all senders at once. Then every rank's counts are the same.
void add_rank_axis(EventTensor& events, const TaskGrid& sender) {
  events.ranks = static_cast<int>(sender.shape.front().size);
  for (auto* edges : {&events.notifiers, &events.waiters}) {
    for (Edge& edge : *edges) {
      if (!edge.region.empty()) std::fill(edge.region.begin() + 1, edge.region.end(), Span::all());
    }
  }
}

/// Whether each tensor could be the payload of in-data events.
std::vector<bool> pollable_tensors(const Plan& plan) {
  std::vector<bool> pollable;
  pollable.reserve(plan.graph.tensors.size());
  // An output is the caller's memory, which we may not poison.
  for (const Tensor& tensor : plan.graph.tensors) pollable.push_back(tensor.kind == TensorKind::kActivation);
  for (const TaskGrid& grid : plan.grids) {
    for (const Access& access : grid.accesses) {
      if (access.writes() ? !grid.writes_words : !grid.polls) pollable[access.tensor] = false;
    }
  }
  return pollable;
}

Lowering choose_lowering(const TaskGrid& writer, bool is_pollable, TileTraits::Signals signals, KnobReader& knobs) {
  if (!is_pollable || signals == TileTraits::Signals::kOnlyCounters) return Lowering::kCounter;
  const char* fallback = signals == TileTraits::Signals::kUsuallyInData ? "data" : "counter";
  const std::string signal = knobs.choose(writer.role + ".signal", {"data", "counter"}, fallback,
                                          "whether its consumers poll its result itself, or a counter");
  return signal == "data" ? Lowering::kInData : Lowering::kCounter;
}

}  // namespace

std::vector<EventTensor> derive_events(const Plan& plan, KnobReader& knobs) {
  std::vector<Edge> write_of(plan.graph.tensors.size(), Edge{.grid = -1});
  const std::vector<bool> pollable = pollable_tensors(plan);
  std::vector<EventTensor> derived;
  for (int grid = 0; grid < std::ssize(plan.grids); ++grid) {
    const std::size_t first = derived.size();
    for (const Access& access : plan.grids[grid].accesses) {
      if (access.writes()) write_of[access.tensor] = {grid, access.region};
      if (!access.reads() || write_of[access.tensor].grid < 0) continue;
      auto events = std::find_if(derived.begin() + static_cast<std::ptrdiff_t>(first), derived.end(),
                                 [&](const EventTensor& known) { return known.payload == access.tensor; });
      if (events == derived.end()) {
        const Edge& write = write_of[access.tensor];
        const Tensor& payload = plan.graph.tensors[access.tensor];
        events = derived.insert(events, {.name = payload.name,
                                         .payload = access.tensor,
                                         .lowering = choose_lowering(plan.grids[write.grid], pollable[access.tensor],
                                                                     plan.tiles.signals, knobs),
                                         .notifiers = {write}});
        if (plan.grids[write.grid].has_blocks()) events->grouping = plan.grids[write.grid].grouping;
      }
      events->waiters.push_back({grid, access.region});
    }
  }
  for (EventTensor& events : derived) {
    if (const TaskGrid& writer = plan.grids[events.notifiers.front().grid]; writer.sent_bytes > 0)
      add_rank_axis(events, writer);
    if (events.grouping) continue;
    const std::vector<Extent>& shape = plan.graph.tensors[events.payload].shape;
    for (std::size_t dim = 0; dim < shape.size(); ++dim) events.axes.push_back(finest_axis(shape[dim], dim, events));
  }
  return derived;
}

std::vector<EventTensor> barriers_between(const std::vector<TaskGrid>& grids) {
  std::vector<EventTensor> barriers;
  for (int grid = 1; grid < std::ssize(grids); ++grid) {
    barriers.push_back({.name = grids[grid - 1].name, .notifiers = {{grid - 1}}, .waiters = {{grid}}});
    if (grids[grid - 1].sent_bytes > 0) add_rank_axis(barriers.back(), grids[grid - 1]);
  }
  return barriers;
}

}  // namespace megaloom
