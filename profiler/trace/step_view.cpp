#include "profiler/trace/step_view.h"

namespace megaloom::trace {

StepView::StepView(const Trace& trace, const Step& step, std::span<const Span> spans)
    : trace_(trace), step_(step), spans_(spans), last_notifier_(trace.events.size()) {
  for (const Span& span : spans) {
    for (const std::uint32_t event : trace.notifies(span.task)) {
      const Time fired = trace.signal_time(span, event);
      Blocker& last = last_notifier_[event];
      if (last.producer == nullptr || fired > last.fired) last = {event, &span, fired};
    }
  }
}

std::optional<Blocker> StepView::blocker(const Span& span) const {
  const Blocker* found = nullptr;
  for (const std::uint32_t event : trace_.waits(span.task)) {
    const Blocker& last = last_notifier_[event];
    if (last.producer != nullptr && (found == nullptr || last.fired > found->fired)) found = &last;
  }
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

const Span* StepView::previous(const Span& span) const {
  return &span != spans_.data() && (&span - 1)->worker == span.worker ? &span - 1 : nullptr;
}

void for_each_step(const Trace& trace, const std::function<void(const StepView&)>& visit) {
  std::span<const Span> rest = trace.spans;
  for (const Step& step : trace.steps) {
    visit(StepView(trace, step, rest.first(step.spans)));
    rest = rest.subspan(step.spans);
  }
}

}  // namespace megaloom::trace
