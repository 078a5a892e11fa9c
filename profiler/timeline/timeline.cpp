#include "profiler/timeline/timeline.h"

#include <algorithm>

namespace megaloom::trace {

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
