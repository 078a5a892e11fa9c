#include "profiler/simulator/costs.h"

#include <cmath>

#include "core/support/statistics.h"
#include "profiler/trace/step_view.h"

namespace megaloom {
namespace {

using trace::StepView;
using trace::Time;

StepView first_step(const trace::Trace& trace) {
  return {trace, trace.steps.front(), std::span(trace.spans).first(trace.steps.front().spans)};
}

/// By operator, in the order of the tasks. Where some of an operator's tasks stream, the others are idle.
std::map<std::string, std::vector<const trace::Span*>> working_spans(const StepView& view) {
  const trace::Trace& trace = view.trace();
  std::map<std::string, std::vector<const trace::Span*>> by_name;
  for (const trace::Span& span : view.spans()) {
    if (span.compute() > 0) by_name[trace.operator_of(span).name].push_back(&span);
  }
  const auto streams = [&](const trace::Span* span) { return trace.tasks[span->task].bytes > 0; };
  for (auto& [name, spans] : by_name) {
    if (std::ranges::any_of(spans, streams)) std::erase_if(spans, std::not_fn(streams));
    std::ranges::sort(spans, {}, &trace::Span::task);
  }
  return by_name;
}

class CostReader {
 public:
  CostReader(const trace::Trace& trace, const Calibration& card)
      : view_(first_step(trace)), card_(card), hops_(trace.operators.size(), INFINITY) {
    // The quickest consumer shows the hop. One that came late shows only that it was no longer.
    std::vector<bool> was_awaited(hops_.size());
    for (const trace::Span& span : view_.spans()) {
      const std::optional<trace::Blocker> blocker = view_.blocker(span);
      if (!blocker) continue;
      const std::uint32_t op = producer_of(*blocker);
      hops_[op] = std::min(hops_[op], static_cast<double>(span.ready() - end_of(*blocker)) - usual_hop(*blocker));
      was_awaited[op] = was_awaited[op] || span.picked_up <= blocker->fired;
    }
    for (std::size_t op = 0; op < hops_.size(); ++op)
      hops_[op] = was_awaited[op] ? hops_[op] : std::min(hops_[op], 0.0);
  }

  [[nodiscard]] const StepView& view() const { return view_; }
  [[nodiscard]] double hop_from(const trace::Span& span) const { return hops_[view_.trace().tasks[span.task].op]; }

  [[nodiscard]] TaskCosts costs_of(const trace::Span& span, const trace::Span& simulated) const {
    // A task that has no one to wait for also pays for the kernel's start.
    auto could_start = static_cast<double>(view_.previous(span) == nullptr ? view_.step().start : span.picked_up);
    Time started = span.ready();
    if (const std::optional<trace::Blocker> blocker = view_.blocker(span)) {
      const double hop = std::max(usual_hop(*blocker) + hops_[producer_of(*blocker)], 0.0);
      could_start = std::max(static_cast<double>(span.picked_up), static_cast<double>(end_of(*blocker)) + hop);
      started = std::max(started, end_of(*blocker));  // it may have begun on a part of its inputs
    }
    const Time work = std::max<Time>(span.picked_up + span.finished - started - span.weight_wait, 1);
    return {static_cast<double>(work) / static_cast<double>(simulated.compute()),
            std::max(static_cast<double>(span.ready()) - could_start, 0.0), static_cast<double>(release_of(span))};
  }

 private:
  static Time end_of(const trace::Blocker& blocker) { return blocker.producer->picked_up + blocker.producer->finished; }

  [[nodiscard]] std::uint32_t producer_of(const trace::Blocker& blocker) const {
    return view_.trace().tasks[blocker.producer->task].op;
  }

  [[nodiscard]] double usual_hop(const trace::Blocker& blocker) const {
    const trace::Trace& trace = view_.trace();
    return trace.event_tensors[trace.events[blocker.event].tensor].in_data ? card_.in_data_hop : card_.counter_hop;
  }

  /// A wait for a queue or a table is the simulator's to find.
  [[nodiscard]] Time release_of(const trace::Span& span) const {
    const trace::Span* next = &span + 1;
    const bool follows = &span != &view_.spans().back() && next->worker == span.worker &&
                         state_before(view_.trace(), *next) == trace::State::kScheduling;
    return (follows ? next->picked_up : span.end()) - span.picked_up - span.finished;
  }

  StepView view_;
  const Calibration& card_;
  std::vector<double> hops_;  ///< by operator
};

/// For an operator that the trace lacks.
OperatorCosts typical_of(const std::map<std::string, OperatorCosts>& operators) {
  std::vector<double> hops;
  std::vector<TaskCosts> tasks;
  for (const auto& [name, costs] : operators) {
    hops.push_back(costs.hop);
    tasks.push_back(costs.tasks[costs.tasks.size() / 2]);
  }
  const auto middle = [&](double TaskCosts::* field) {
    std::vector<double> values(tasks.size());
    std::ranges::transform(tasks, values.begin(), field);
    return median(values);
  };
  return {{{middle(&TaskCosts::work), middle(&TaskCosts::receive), middle(&TaskCosts::release)}}, median(hops)};
}

}  // namespace

Costs costs_of(const trace::Trace& traced, const trace::Trace& simulated, const Calibration& card) {
  const CostReader reader(traced, card);
  const auto measured = working_spans(reader.view());
  Costs costs;
  for (const auto& [name, modelled] : working_spans(first_step(simulated))) {
    const auto found = measured.find(name);
    if (found == measured.end()) continue;
    const std::vector<const trace::Span*>& spans = found->second;
    OperatorCosts& own = costs.by_name[name] = {{}, reader.hop_from(*spans.front())};
    for (std::size_t index = 0; index < modelled.size(); ++index)
      own.tasks.push_back(reader.costs_of(*spans[index * spans.size() / modelled.size()], *modelled[index]));
  }
  if (!costs.by_name.empty()) costs.others = typical_of(costs.by_name);
  return costs;
}

}  // namespace megaloom
