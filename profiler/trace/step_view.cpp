#include "profiler/trace/step_view.h"

#include <algorithm>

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

std::vector<Segment> critical_path(const StepView& view) {
  std::vector<Segment> path;
  Time now = view.step().end;
  const Span* span = view.spans().empty() ? nullptr : &*std::ranges::max_element(view.spans(), {}, &Span::end);
  const auto back_to = [&](Time start, State state, const Span* producer = nullptr) {
    if (start >= now) return;
    path.push_back({state, start, now, span, producer});
    now = start;
  };
  // Only a damaged trace could lead in a circle.
  for (std::size_t turns = view.spans().size(); span != nullptr && turns > 0; --turns) {
    const std::optional<Blocker> blocker = view.blocker(*span);
    const Span* producer = blocker ? blocker->producer : nullptr;
    const Span* previous = view.previous(*span);
    const State gap = state_before(view.trace(), *span);
    const Time idle_from = previous != nullptr ? previous->end() : view.step().start;
    // A dynamic task, or a block's, may be picked up after its producer has signalled, and still have been held by it.
    const bool was_held = blocker && blocker->fired > (gap != State::kScheduling ? idle_from : span->picked_up);
    // A task may start on the inputs that have come; until the last has, the producer is what counts.
    const Time free_from = blocker ? std::max(blocker->fired, span->picked_up) : span->picked_up;

    back_to(std::max(span->picked_up + span->finished, free_from), State::kScheduling);
    back_to(std::max(span->computing(), free_from), State::kCompute);
    back_to(std::max(span->ready(), free_from), State::kWeights);
    back_to(free_from, State::kEvents, producer);
    back_to(was_held ? blocker->fired : idle_from, gap, gap == State::kEvents ? producer : nullptr);
    span = was_held ? producer : previous;
  }
  std::ranges::reverse(path);
  return path;
}

}  // namespace megaloom::trace
