#include <algorithm>

#include "profiler/trace/trace.h"

namespace megaloom::trace {
namespace {

constexpr int kMaxWorkers = 1 << 16;
/// Sums of times and of bytes must not overflow.
constexpr Time kLargest = Time{1} << 46;

bool within(Time value, Time least, Time most) { return value >= least && value <= most; }

bool has_sound_plan(const Trace& trace) {
  if (!std::ranges::all_of(trace.operators, [](const Operator& op) { return within(op.rank, 0, 3); })) return false;
  const auto has_tensor = [&](const Event& event) { return event.tensor < trace.event_tensors.size(); };
  if (!std::ranges::all_of(trace.events, has_tensor)) return false;
  if (!std::ranges::all_of(trace.links, [&](std::uint32_t event) { return event < trace.events.size(); })) return false;

  std::vector<bool> awaited(trace.events.size());
  std::size_t links = 0;
  Time bytes = 0;
  for (std::uint32_t id = 0; id < trace.tasks.size(); ++id) {
    const Task& task = trace.tasks[id];
    if (task.op >= trace.operators.size() || task.first_link != links || !within(task.bytes, 0, kLargest - bytes))
      return false;
    bytes += task.bytes;
    links += task.waits + task.notifies;
    if (links > trace.links.size()) return false;
    for (const std::uint32_t event : trace.waits(id)) awaited[event] = true;
    if (std::ranges::any_of(trace.notifies(id), [&](std::uint32_t event) { return awaited[event]; })) return false;
  }
  return true;
}

bool is_sound(const Trace& trace, const Step& step, const Span& span, const Span* previous) {
  if (span.task >= trace.tasks.size() || span.worker >= static_cast<std::uint32_t>(trace.workers)) return false;
  if (!within(span.picked_up, step.start, step.end) || span.end() > step.end) return false;
  if (!std::ranges::is_sorted(std::array{0, span.inputs_ready, span.weights_ready, span.finished, span.signalled}))
    return false;
  if (!std::ranges::is_sorted(std::array{span.load_start, span.stall_start, span.stall_end, span.load_end}))
    return false;
  if (!within(span.weight_wait, 0, span.weights_ready - span.inputs_ready)) return false;
  if (!(span.share_before_stall >= 0 && span.share_before_stall <= 1)) return false;  // NOLINT: a NaN must fail
  if (previous == nullptr || previous->worker < span.worker) return true;
  return previous->worker == span.worker && previous->end() <= span.picked_up;
}

}  // namespace

std::optional<std::string> find_contradiction(const Trace& trace) {
  if (!within(trace.workers, 1, kMaxWorkers)) return "its count of SMs is absurd";
  if (trace.provenance.bytes_per_us < 1 || !within(trace.provenance.timer_step, 0, kLargest))
    return "its GPU's figures are absurd";
  if (trace.steps.empty()) return "it has no steps";
  if (!has_sound_plan(trace)) return "its tasks and events do not fit together";
  const auto is_timed = [](const auto& one) {
    return within(one.start, 0, kLargest) && within(one.end, one.start, kLargest);
  };
  if (!std::ranges::all_of(trace.steps, is_timed) || !std::ranges::all_of(trace.activities, is_timed) ||
      !std::ranges::all_of(trace.dram, is_timed)) {
    return "something in it ends before it starts";
  }
  std::span<const Span> rest = trace.spans;
  for (const Step& step : trace.steps) {
    if (!within(step.spans, 0, std::ssize(rest))) return "its steps and spans do not fit together";
    const Span* previous = nullptr;
    for (const Span& span : rest.first(step.spans)) {
      if (!is_sound(trace, step, span, previous))
        return "span " + std::to_string(&span - trace.spans.data()) + " is impossible";
      previous = &span;
    }
    rest = rest.subspan(step.spans);
  }
  if (!rest.empty()) return "its steps and spans do not fit together";
  return std::nullopt;
}

}  // namespace megaloom::trace
