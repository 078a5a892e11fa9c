#include "profiler/trace/critical_path.h"

#include <algorithm>

namespace megaloom::trace {

std::vector<Segment> critical_path(const StepView& view) {
  std::vector<Segment> path;
  Time now = view.step().end;
  const Span* span = view.spans().empty() ? nullptr : &*std::ranges::max_element(view.spans(), {}, &Span::end);
  const auto back_to = [&](Time start, State state, const Span* producer = nullptr) {
    if (start >= now) return;
    path.push_back({state, start, now, span, producer});
    now = start;
  };
  // Each turn moves to a task earlier in dependency order, which the trace's reader has checked.
  while (span != nullptr) {
    const std::optional<Blocker> blocker = view.blocker(*span);
    const Span* producer = blocker ? blocker->producer : nullptr;
    const Span* previous = view.previous(*span);
    const bool was_held = blocker && blocker->fired > span->picked_up;
    // A task may start on the inputs that have come; until the last has, the producer is what counts.
    const Time free_from = blocker ? std::max(blocker->fired, span->picked_up) : span->picked_up;

    back_to(std::max(span->picked_up + span->finished, free_from), State::kScheduling);
    back_to(std::max(span->ready() + span->weight_wait, free_from), State::kCompute);
    back_to(std::max(span->ready(), free_from), State::kWeights);
    back_to(free_from, State::kEvents, producer);
    if (!was_held) back_to(previous != nullptr ? previous->end() : view.step().start, State::kScheduling);
    span = was_held ? producer : previous;
  }
  std::ranges::reverse(path);
  return path;
}

}  // namespace megaloom::trace
