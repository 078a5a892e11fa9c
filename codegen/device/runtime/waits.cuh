#pragma once

// Every wait is bounded. When a wait on another worker times out, it is recorded and all such waits give up, so the
// kernel ends and the context survives. A wait within a worker can only time out through a bug in a tile, and traps.

#include "codegen/device/runtime/shared.cuh"

namespace megaloom::device {

class Patience {
 public:
  /// Counts one failed poll of another worker. Reading the clock is slow, so most calls return at once.
  MEGALOOM_DEVICE bool exhausted(const LaunchArgs& args) {
    relax();
    if (++polls_ % kPollsPerCheck != 0) [[likely]]
      return false;
    const auto now = static_cast<u32>(now_ns() >> 10);
    if (polls_ == kPollsPerCheck) start_ = now;
    if (now - start_ > args.timeout_ns >> 10) store_relaxed<1>(args.aborted, {1});
    return load_relaxed<1>(args.aborted).word[0] != 0;
  }

 private:
  static constexpr u32 kPollsPerCheck = 256;

  u32 polls_ = 0;
  u32 start_ = 0;
};

MEGALOOM_DEVICE void record_stall(const LaunchArgs& args, const Task& task, StallKind kind, u32 subject, u32 expected,
                                  u32 actual) {
  Stall& stall = args.stalls[worker_index(args)];
  if (compare_and_swap(&stall.kind, kNoStall, kind) != kNoStall) return;
  stall.sm = sm_index();
  stall.task = task;
  stall.subject = subject;
  stall.expected = expected;
  stall.actual = actual;
}

MEGALOOM_DEVICE bool await_counter(const LaunchArgs& args, const Task& task, Link link, const u32* counter) {
  for (Patience patience;;) {
    const u32 seen = load_acquire(counter);
    if (seen >= link.count) return true;
    if (!patience.exhausted(args)) continue;
    record_stall(args, task, kCounterStall, link.counter, link.count, seen);
    return false;
  }
}

MEGALOOM_DEVICE void await_barrier(const LaunchArgs& args, Barrier& barrier, u32 parity) {
  if (barrier_try_wait(barrier, parity)) [[likely]]
    return;
  // The other side may itself be sitting out a timeout.
  for (const u64 deadline = now_ns() + 4 * args.timeout_ns; !barrier_try_wait(barrier, parity);) {
    if (now_ns() > deadline) trap();
  }
}

}  // namespace megaloom::device
