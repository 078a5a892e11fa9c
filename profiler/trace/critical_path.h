#pragma once

#include "profiler/trace/step_view.h"

namespace megaloom::trace {

/// What a worker, or the critical path, is doing.
enum class State : std::uint8_t { kCompute, kEvents, kWeights, kScheduling, kQueue, kIdle };
inline constexpr std::array kStateNames = {"compute", "events", "weights", "scheduling", "queue", "idle"};

/// What the gap before a span is.
inline State state_before(const Trace& trace, const Span& span) {
  const Operator& op = trace.operator_of(span);
  if (op.dynamic) return State::kQueue;
  return op.has_blocks ? State::kEvents : State::kScheduling;
}

struct Segment {
  State state;
  Time start;
  Time end;
  const Span* span;
  const Span* producer = nullptr;  ///< whose signal an `events` segment carries
};

/// The chain of tasks that ends last, each held up by the one before: its last producer, or its worker's previous
/// task. The segments are in order and cover the step without gaps.
std::vector<Segment> critical_path(const StepView& view);

}  // namespace megaloom::trace
