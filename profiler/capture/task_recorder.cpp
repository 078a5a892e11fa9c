#include "profiler/capture/task_recorder.h"

#include <algorithm>

#include "profiler/trace/step_view.h"

namespace megaloom {
namespace {

/// A task has its inputs when its last warp has, and that warp's waits for pages are the task's.
trace::Span to_span(const abi::TaskTimes& times, std::uint32_t task, abi::u64 origin) {
  const auto since = [&](abi::u64 time) {
    return static_cast<std::int32_t>(static_cast<abi::u32>(time - times.picked_up));
  };
  const abi::WarpTimes& last =
      *std::ranges::max_element(times.warps, {}, [&](const abi::WarpTimes& warp) { return since(warp.inputs_ready); });

  trace::Span span = {static_cast<trace::Time>(times.picked_up - origin), task, times.signal.worker};
  span.signalled = std::max(since(times.signal.time), 0);
  for (const abi::WarpTimes& warp : times.warps)
    span.finished = std::clamp(since(warp.finished), span.finished, span.signalled);
  span.inputs_ready = std::clamp(since(last.inputs_ready), 0, span.finished);
  span.weights_ready = std::clamp(since(last.weights_ready), 0, span.finished);
  span.weight_wait = static_cast<std::int32_t>(last.weight_wait);

  const abi::LoadTimes& load = times.load;
  span.load_start = since(load.start);
  span.stall_start = load.stall > 0 ? since(load.stall_start) : span.load_start;
  span.stall_end = span.stall_start + static_cast<std::int32_t>(load.stall);
  span.load_end = since(load.end);
  if (load.bytes > 0)
    span.share_before_stall = static_cast<float>(load.bytes_before_stall) / static_cast<float>(load.bytes);
  return span;
}

/// A span shows the wait for inputs first. A task that took its weights first waited for them only from its last
/// producer's signal on.
void order_waits(trace::Span& span, const std::optional<trace::Blocker>& blocker) {
  if (span.weights_ready < span.inputs_ready) {
    const trace::Time signal = blocker ? std::max<trace::Time>(blocker->fired - span.picked_up, 0) : 0;
    span.weight_wait = std::clamp(static_cast<std::int32_t>(span.weights_ready - signal), 0, span.weight_wait);
    span.weights_ready = span.inputs_ready;
    span.inputs_ready -= std::min(span.weight_wait, span.inputs_ready);
  }
  span.weight_wait = std::min(span.weight_wait, span.weights_ready - span.inputs_ready);
}

}  // namespace

TaskRecorder::TaskRecorder(runtime::Device& device, runtime::Team& team, int workers, int capacity)
    : tasks_(device, capacity * sizeof(abi::TaskTimes)),
      worker_starts_(device, workers * sizeof(abi::u64)),
      dropped_(device, sizeof(abi::u32)) {
  reset();
  for (runtime::Launcher* rank : team.ranks())
    rank->set_trace({tasks_.as<abi::TaskTimes>(), worker_starts_.as<abi::u64>(), dropped_.as<abi::u32>(), capacity});
}

TaskRecorder::Recording TaskRecorder::collect() const {
  Recording recording = {.dropped = dropped_.read<int>().front()};
  const abi::u64 origin = std::ranges::min(worker_starts_.read<abi::u64>());
  const std::vector<abi::TaskTimes> records = tasks_.read<abi::TaskTimes>();
  for (std::uint32_t task = 0; task < records.size(); ++task) {
    if (records[task].picked_up == 0) continue;  // a void task is never pushed
    recording.spans.push_back(to_span(records[task], task, origin));
    recording.duration = std::max(recording.duration, recording.spans.back().end());
  }
  return recording;
}

void add_step(trace::Trace& trace, TaskRecorder::Recording recording, trace::Time start, trace::Time kernel) {
  for (trace::Span& span : recording.spans) span.picked_up += start;
  trace.dropped += recording.dropped;
  trace.add_step(std::move(recording.spans), start, kernel);
  const std::span spans = std::span(trace.spans).last(trace.steps.back().spans);
  const trace::StepView view(trace, trace.steps.back(), spans);
  for (trace::Span& span : spans) order_waits(span, view.blocker(span));
}

}  // namespace megaloom
