#include "core/passes/fuse_events.h"

#include <numeric>

#include "core/passes/precedence.h"

namespace megaloom {
namespace {

/// The largest block within which no region of these edges begins or ends. Events inside one have the same tasks.
int64_t undivided_block(const std::vector<Edge>& edges, std::size_t dim, const Extent& extent) {
  const int64_t size = extent.symbol.empty() ? extent.size : Span::kUnbounded;
  int64_t block = 0;
  for (const Edge& edge : edges) {
    const Span& span = edge.region[dim];
    for (const int64_t boundary : {span.offset, span.offset + span.length, span.limit}) {
      if (boundary < size) block = std::gcd(block, boundary);
    }
  }
  return block == 0 ? Span::kUnbounded : block;
}

int64_t shortest_span(const EventTensor& events, std::size_t dim) {
  int64_t shortest = Span::kUnbounded;
  for (const auto* edges : {&events.notifiers, &events.waiters}) {
    for (const Edge& edge : *edges) shortest = std::min(shortest, edge.region[dim].length);
  }
  return shortest;
}

void coarsen(EventTensor& events, const Bounds& bounds) {
  for (std::size_t dim = events.axes.size(); dim-- > 0;) {
    EventTensor::Axis& axis = events.axes[dim];
    const int64_t same_consumers = undivided_block(events.waiters, dim, axis.extent);
    const int64_t same_producers = undivided_block(events.notifiers, dim, axis.extent);
    axis.block = std::max(same_consumers, same_producers);
    // Tilings with no large common divisor would have every task add to dozens of counters. Any block is safe.
    if (events.lowering == Lowering::kCounter) axis.block = std::max(axis.block, shortest_span(events, dim));
    // A plan runs no more tokens than its batch, but any context.
    const bool is_bounded = axis.extent.symbol.empty() || axis.extent.symbol == kTokens;
    if (axis.block < (is_bounded ? axis.extent.at(bounds) : Span::kUnbounded)) continue;
    const auto position = static_cast<std::ptrdiff_t>(dim);
    events.axes.erase(events.axes.begin() + position);
    for (auto* edges : {&events.notifiers, &events.waiters}) {
      for (Edge& edge : *edges) edge.region.erase(edge.region.begin() + position);
    }
  }
}

void join_all(EventTensor& events) {
  events.axes.clear();
  for (auto* edges : {&events.notifiers, &events.waiters}) {
    for (Edge& edge : *edges) edge.region.clear();
  }
}

void drop_implied_waits(Plan& plan) {
  const Precedence precedence(static_cast<int>(plan.grids.size()), plan.event_tensors);
  std::erase_if(plan.event_tensors, [&](const EventTensor& events) {
    return events.lowering == Lowering::kCounter && !events.grouping &&
           precedence.precedes_indirectly(events.notifiers.front().grid, events.waiters.front().grid);
  });
}

/// Merges event tensors whose `shared` edges are equal, joining their `joined` edges.
void merge(std::vector<EventTensor>& all, std::vector<Edge> EventTensor::* shared,
           std::vector<Edge> EventTensor::* joined) {
  std::vector<EventTensor> merged;
  for (EventTensor& events : all) {
    const auto twin = std::ranges::find_if(merged, [&](const EventTensor& other) {
      // In-data events, and those of groups, publish their payload alone.
      const bool publishes_all = events.lowering == Lowering::kCounter && !events.grouping && !other.grouping;
      const bool compatible = publishes_all || events.payload == other.payload;
      return other.lowering == events.lowering && compatible && other.*shared == events.*shared &&
             other.axes == events.axes && other.ranks == events.ranks;
    });
    if (twin == merged.end()) {
      merged.push_back(std::move(events));
      continue;
    }
    std::vector<Edge>& edges = (*twin).*joined;
    edges.insert(edges.end(), (events.*joined).begin(), (events.*joined).end());
    if (twin->payload != events.payload) twin->name += "+" + events.name;
  }
  all = std::move(merged);
}

}  // namespace

void fuse_events(Plan& plan, KnobReader& knobs) {
  // A long prompt's tasks end together, so more counters only take longer to raise. Ranks are uneven.
  const bool is_even = plan.target.has_prompts() && plan.target.batch > kMaxSequences && plan.graph.has_cache() &&
                       plan.ranks.count() == 1;
  for (EventTensor& events : plan.event_tensors) {
    coarsen(events, plan.target.bounds());
    if (events.lowering != Lowering::kCounter || events.axes.empty()) continue;
    const std::string& role = plan.grids[events.notifiers.front().grid].role;
    if (knobs.choose(role + ".events", {"fine", "one"}, is_even ? "one" : "fine", "counters for its result") == "one")
      join_all(events);
  }
  drop_implied_waits(plan);
  merge(plan.event_tensors, &EventTensor::notifiers, &EventTensor::waiters);
  merge(plan.event_tensors, &EventTensor::waiters, &EventTensor::notifiers);
}

}  // namespace megaloom
