#pragma once

#include "profiler/trace/trace.h"
#include "runtime/kernel/team.h"

namespace megaloom {

/// The device buffers that a traced kernel writes its timestamps to.
class TaskRecorder {
 public:
  /// 176 MB of records. Tasks past the capacity are dropped, and counted.
  static constexpr int kMaxTasks = 1'000'000;

  TaskRecorder(runtime::Device& device, runtime::Team& team, int workers, int capacity);

  /// Queues the forgetting of earlier steps.
  void reset() const {
    tasks_.fill(0);
    dropped_.fill(0);
  }

  struct Recording {
    std::vector<trace::Span> spans;  ///< timed from the start of the first worker
    trace::Time duration = 0;
    int dropped = 0;  ///< since reset()
  };
  /// Of the last step.
  [[nodiscard]] Recording collect() const;

 private:
  runtime::Buffer tasks_;
  runtime::Buffer worker_starts_;
  runtime::Buffer dropped_;
};

/// Adds a recording to a trace as a step that starts at `start`.
void add_step(trace::Trace& trace, TaskRecorder::Recording recording, trace::Time start, trace::Time kernel = 0);

}  // namespace megaloom
