#pragma once

#include "profiler/trace/step_view.h"

namespace megaloom::trace {

/// What a worker, or the critical path, is doing.
enum class State : std::uint8_t { kCompute, kEvents, kWeights, kScheduling, kIdle };
inline constexpr std::array kStateNames = {"compute", "events", "weights", "scheduling", "idle"};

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
