#include "profiler/timeline/timeline.h"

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

}  // namespace

Timeline::Timeline(Trace recorded)
    : trace(std::move(recorded)),
      analysis(analyze(trace)),
      tiles(trace, Track::kTiles),
      loaders(trace, Track::kLoader),
      everything(emphasize(std::vector(trace.operators.size(), true))),
      graph(operator_graph(trace)),
      start(std::ranges::min(trace.steps, {}, &Step::start).start),
      end(std::max(std::ranges::max(trace.steps, {}, &Step::end).end, start + 1)) {
  constexpr std::size_t kAllBins = 1 << 21;
  const std::size_t bins = std::clamp<std::size_t>(kAllBins / trace.steps.size(), 1, 1 << 16);
  for_each_step(trace, [&](const StepView& step) {
    step_spans.push_back(step.spans());
    std::ranges::copy(critical_path(step), std::back_inserter(critical_paths));
    busy.add_step(step.step(), busy_workers(step, bins));
    memory.add_step(step.step(), memory_throughput(step, bins));
  });
}

Emphasis Timeline::emphasize(const std::vector<bool>& operators) const {
  return {tiles.filter(operators), loaders.filter(operators)};
}

StepView Timeline::view(std::size_t step) const { return {trace, trace.steps[step], step_spans[step]}; }

std::size_t Timeline::step_of(const Span& span) const {
  const auto end_of = [](std::span<const Span> spans) { return spans.data() + spans.size(); };
  return std::ranges::upper_bound(step_spans, &span, {}, end_of) - step_spans.begin();
}

std::size_t Timeline::step_at(Time time) const {
  return std::max<std::ptrdiff_t>(
      std::ranges::upper_bound(trace.steps, time, {}, &Step::start) - trace.steps.begin() - 1, 0);
}

}  // namespace megaloom::trace
