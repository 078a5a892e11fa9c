#pragma once

// Every wait is bounded. When a wait on another worker times out, it is recorded and all such waits give up, so the
// kernel ends and the context survives. A wait within a worker can only time out through a bug in a tile, and traps.

#include "codegen/device/runtime/shared.cuh"

namespace megaloom::device {

/// Counts the time for which a wait has really polled. A debugger stops the polls and not the clock.
class WaitClock {
 public:
  /// Counts one failed poll, and returns whether it read the clock, which is slow.
  template <u32 kPolls>
  MEGALOOM_DEVICE bool tick() {
    if (++count_ % kPolls != 0) [[likely]]
      return false;
    count_ -= kPolls;
    advance_to(now_ns());
    return true;
  }
  MEGALOOM_DEVICE void advance_to(u64 nanoseconds) {
    const auto now = static_cast<u32>(nanoseconds >> kWaitShift);
    if (now - last_ < kPause) count_ += (now - last_) << kPollBits;
    last_ = now;
  }
  [[nodiscard]] MEGALOOM_DEVICE u32 waited() const { return count_ >> kPollBits; }

 private:
  static constexpr int kPollBits = 8;
  static constexpr u32 kPause = 250'000'000 >> kWaitShift;

  u32 count_ = 0;  ///< the time waited, above the polls since the last tick: registers are short
  u32 last_ = 0;   ///< so the first gap is a pause, or once in days adds under one
};

/// Of a wait on another SM.
class Patience {
 public:
  MEGALOOM_DEVICE bool exhausted(const LaunchArgs& args) {
    relax();
    if (!clock_.tick<kPollsPerReading>()) [[likely]]
      return false;
    if (clock_.waited() > args.wait_limit) store_relaxed<1>(&args.alarms->aborted, {1});
    return load_relaxed<1>(&args.alarms->aborted).word[0] != 0;
  }

 private:
  WaitClock clock_;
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
  for (WaitClock clock; !barrier_try_wait(barrier, parity);) {
    if (clock.tick<1>() && clock.waited() > 4 * args.wait_limit) trap();
  }
}

}  // namespace megaloom::device
