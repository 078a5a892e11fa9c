#include "profiler/timeline/operator_graph.h"

#include <algorithm>

namespace megaloom::trace {
namespace {

void note_edge(std::vector<GraphEdge>& edges, const std::vector<EdgeMap>& maps, std::uint32_t op, int events) {
  // Tasks come operator by operator, so the edge is nearly always the last.
  const auto edge = std::ranges::find(edges.rbegin(), edges.rend(), op, &GraphEdge::op);
  if (edge != edges.rend()) {
    edge->most_events = std::max(edge->most_events, events);
    return;
  }
  edges.push_back({op, "", events});
  for (const EdgeMap& map : maps) {
    if (map.op == op) edges.back().map += (edges.back().map.empty() ? "" : ", ") + map.text;
  }
}

}  // namespace

OperatorGraph operator_graph(const Trace& trace) {
  OperatorGraph graph = {std::vector<int>(trace.operators.size()), std::vector<EventNode>(trace.event_tensors.size())};
  for (const Event& event : trace.events) ++graph.event_tensors[event.tensor].events;
  const auto by_tensor = [&](std::span<const std::uint32_t> events) {
    std::map<std::uint32_t, int> counts;
    for (const std::uint32_t event : events) ++counts[trace.events[event].tensor];
    return counts;
  };
  for (std::uint32_t task = 0; task < trace.tasks.size(); ++task) {
    const std::uint32_t op = trace.tasks[task].op;
    ++graph.tasks[op];
    for (const auto& [tensor, count] : by_tensor(trace.notifies(task))) {
      note_edge(graph.event_tensors[tensor].notifiers, trace.event_tensors[tensor].notifiers, op, count);
    }
    for (const auto& [tensor, count] : by_tensor(trace.waits(task))) {
      note_edge(graph.event_tensors[tensor].waiters, trace.event_tensors[tensor].waiters, op, count);
    }
  }
  return graph;
}

}  // namespace megaloom::trace
