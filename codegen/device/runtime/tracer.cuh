#pragma once

// In-kernel timestamps. The generated source defines kTrace; when it is false, nothing here leaves any code.

#include "codegen/device/runtime/waits.cuh"

namespace megaloom::device {

/// Ranks that share a GPU share one trace.
MEGALOOM_DEVICE int in_trace(const LaunchArgs& args, int task) { return kRanks > 1 ? task * kRanks + args.rank : task; }

/// Each warp notes its own times in shared memory, and writes them out once its task has signalled.
class ConsumerTracer {
 public:
  static MEGALOOM_DEVICE void start_worker(const LaunchArgs& args) {
    if (kTrace && thread_index() == 0) args.trace.worker_starts[block_index()] = now_ns();
  }

  static MEGALOOM_DEVICE void picked_up(const LaunchArgs& args, int task) {
    if constexpr (!kTrace) return;
    const u64 now = now_ns();
    if (thread_index() % 32 == 0) own() = {static_cast<u32>(now), static_cast<u32>(now)};
    task = in_trace(args, task);
    if (thread_index() == 0 && task < args.trace.capacity) args.trace.tasks[task].picked_up = now;
    sync_warp();
  }

  /// Every thread stores, so the last lane to get its inputs has the last word.
  static MEGALOOM_DEVICE void inputs_ready() {
    if constexpr (kTrace) own().inputs_ready = short_now_ns();
  }

  static MEGALOOM_DEVICE void await_page(const LaunchArgs& args, Barrier& full, u32 parity) {
    if constexpr (!kTrace) return await_barrier(args, full, parity);
    if (barrier_test(full, parity)) return;
    const u32 start = short_now_ns();
    await_barrier(args, full, parity);
    if (thread_index() % 32 != 0) return;
    const u32 end = short_now_ns();
    own().weights_ready = end;
    own().weight_wait += end - start;
  }

  static MEGALOOM_DEVICE void finished() {
    if constexpr (kTrace) own().finished = short_now_ns();
  }

  static MEGALOOM_DEVICE void signalled(const LaunchArgs& args, int task) {
    if constexpr (!kTrace) return;
    const int thread = thread_index();
    task = in_trace(args, task);
    if (task >= args.trace.capacity) {
      if (thread == 0) increment_release(args.trace.dropped);
    } else if (thread % 32 == 0) {
      if (thread == 0) args.trace.tasks[task].signal = {short_now_ns(), static_cast<u32>(block_index())};
      args.trace.tasks[task].warps[thread / 32] = own();
    }
  }

 private:
  static MEGALOOM_DEVICE WarpTimes& own() { return control().warp_times[thread_index() / 32]; }
};

class LoaderTracer {
 public:
  MEGALOOM_DEVICE void begin() {
    if constexpr (kTrace) times_ = {now_ns()};
  }

  /// Notes the longest wait for room in the ring, and how far the task's stream had come.
  MEGALOOM_DEVICE void await_room(const LaunchArgs& args, Barrier& empty, u32 parity, u32 bytes) {
    if constexpr (!kTrace) return await_barrier(args, empty, parity);
    if (!barrier_test(empty, parity)) {
      const u32 start = short_now_ns();
      await_barrier(args, empty, parity);
      if (const u32 waited = short_now_ns() - start; waited > times_.stall) {
        times_.stall_start = start;
        times_.stall = waited;
        times_.bytes_before_stall = times_.bytes;
      }
    }
    times_.bytes += bytes;
  }

  MEGALOOM_DEVICE void end(const LaunchArgs& args, int task) {
    task = in_trace(args, task);
    if (!kTrace || task >= args.trace.capacity) return;
    times_.end = short_now_ns();
    args.trace.tasks[task].load = times_;
  }

 private:
  LoadTimes times_ = {};
};

}  // namespace megaloom::device
