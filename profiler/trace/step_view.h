#pragma once

#include <functional>
#include <optional>

#include "profiler/trace/trace.h"

namespace megaloom::trace {

/// What a task waited for last.
struct Blocker {
  std::uint32_t event;
  const Span* producer;
  Time fired;
};

/// One step's spans, with the questions that need its dependencies.
class StepView {
 public:
  StepView(const Trace& trace, const Step& step, std::span<const Span> spans);

  [[nodiscard]] const Trace& trace() const { return trace_; }
  [[nodiscard]] const Step& step() const { return step_; }
  [[nodiscard]] std::span<const Span> spans() const { return spans_; }
  /// The event of the span's task that fired last, and the producer that fired it.
  [[nodiscard]] std::optional<Blocker> blocker(const Span& span) const;
  /// The span before this one on its worker, if any.
  [[nodiscard]] const Span* previous(const Span& span) const;

 private:
  const Trace& trace_;
  const Step& step_;
  std::span<const Span> spans_;
  std::vector<Blocker> last_notifier_;
};

void for_each_step(const Trace& trace, const std::function<void(const StepView&)>& visit);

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
