#include "profiler/simulator/costs.h"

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

/// What a task took, in the terms of its costs.
TaskCosts times_of(const StepView& view, const trace::Span& span) {
  // A task that is its SM's first also pays for the kernel's start.
  Time could_start = view.previous(span) == nullptr ? view.step().start : span.picked_up;
  if (const std::optional<trace::Blocker> blocker = view.blocker(span))
    could_start = std::max(could_start, blocker->fired);
  // A wait for a queue or a table is the simulator's to find.
  const trace::Span* next = &span + 1;
  const bool follows = &span != &view.spans().back() && next->worker == span.worker &&
                       state_before(view.trace(), *next) == trace::State::kScheduling;
  return {static_cast<double>(span.compute()), static_cast<double>(std::max<Time>(span.ready() - could_start, 0)),
          static_cast<double>((follows ? next->picked_up : span.end()) - span.picked_up - span.finished)};
}

/// For an operator that the trace lacks.
TaskCosts typical_of(const std::map<std::string, OperatorCosts>& operators) {
  const auto middle = [&](double TaskCosts::* field) {
    std::vector<double> values;
    values.reserve(operators.size());
    for (const auto& [name, tasks] : operators) values.push_back(tasks[tasks.size() / 2].*field);
    return median(values);
  };
  return {middle(&TaskCosts::work), middle(&TaskCosts::receive), middle(&TaskCosts::release)};
}

}  // namespace

void correct(Costs& costs, const trace::Trace& traced, const trace::Trace& simulated) {
  const StepView real = first_step(traced);
  const StepView model = first_step(simulated);
  const auto measured = working_spans(real);
  for (const auto& [name, modelled] : working_spans(model)) {
    const auto found = measured.find(name);
    if (found == measured.end()) continue;
    const std::vector<const trace::Span*>& spans = found->second;
    OperatorCosts& own = costs.by_name[name];
    own.resize(modelled.size());
    for (std::size_t index = 0; index < modelled.size(); ++index) {
      const TaskCosts wanted = times_of(real, *spans[index * spans.size() / modelled.size()]);
      const TaskCosts given = times_of(model, *modelled[index]);
      own[index].work *= wanted.work / given.work;
      own[index].receive += wanted.receive - given.receive;
      own[index].release += wanted.release - given.release;
    }
  }
  if (!costs.by_name.empty()) costs.others = {typical_of(costs.by_name)};
}

}  // namespace megaloom
