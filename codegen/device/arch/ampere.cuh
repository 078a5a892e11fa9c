#pragma once

// hopper.cuh for Ampere and Ada, which have no copy engine, no overlapping launches and no trade in registers.

namespace megaloom::device {

MEGALOOM_DEVICE bool is_elected() { return thread_index() % 32 == 0; }

MEGALOOM_DEVICE void allow_next_kernel() {}
MEGALOOM_DEVICE void await_previous_kernel() {}

template <int kTaken>
MEGALOOM_DEVICE void take_registers() {}
template <int kTaken>
MEGALOOM_DEVICE void give_up_registers() {}

/// It cannot sleep, so it polls for a while: the caller reads the clock after each failure, which is slow. The same
/// loop in C++ makes the tiles around it spill.
MEGALOOM_DEVICE bool barrier_try_wait(Barrier& barrier, u32 parity) {
  u32 passed;
  asm volatile(
      "{ .reg .pred p, again; .reg .u32 polls; mov.u32 polls, 0;"
      "poll: .pragma \"nounroll\";"
      "mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;"
      "add.u32 polls, polls, 1; setp.lt.and.u32 again, polls, %3, !p; @again bra poll;"
      "selp.u32 %0, 1, 0, p; }"
      : "=r"(passed)
      : "r"(shared_address(&barrier)), "r"(parity), "n"(kPollsPerReading)
      : "memory");
  return passed != 0;
}

MEGALOOM_DEVICE void fence_copy_engine() {}
MEGALOOM_DEVICE void fence_shared_async() {}

/// By the loader's whole warp, a line for each lane.
MEGALOOM_DEVICE void prefetch_l2(const void* source, u32 bytes) {
  MEGALOOM_NO_UNROLL
  for (u32 at = thread_index() % 32 * 128; at < bytes; at += 32 * 128)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(source) + at) : "memory");
}

template <class RowOf>
MEGALOOM_DEVICE void store_transposed(int lane, RowOf row_of, Words<4> value) {
  MEGALOOM_UNROLL
  for (int matrix = 0; matrix < 4; ++matrix) {
    u32 moved;
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(moved) : "r"(value.word[matrix]));
    row_of(8 * matrix + lane / 4)->word[lane % 4] = moved;
  }
}

/// Adding minus zero changes nothing, not even a zero's sign.
MEGALOOM_DEVICE u32 multiply_pairs(u32 first, u32 second) { return multiply_add_pairs(first, second, 0x80008000); }

}  // namespace megaloom::device
