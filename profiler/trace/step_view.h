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

}  // namespace megaloom::trace
