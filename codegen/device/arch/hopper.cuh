#pragma once

// What came with Hopper, and Blackwell kept. ampere.cuh has the same functions for the cards before.

namespace megaloom::device {

/// True in one lane of a warp, all of which calls it. The compiler then knows that one thread runs what follows, and
/// issues its copies without a loop over the lanes.
MEGALOOM_DEVICE bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}
MEGALOOM_DEVICE void allow_next_kernel() { asm volatile("griddepcontrol.launch_dependents;"); }
MEGALOOM_DEVICE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

/// Whole warpgroups call these: two take, and one gives up. A block starts with 168 registers a thread.
template <int kTaken>
MEGALOOM_DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(168 + kTaken));
}
template <int kTaken>
MEGALOOM_DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(168 - 2 * kTaken));
}

/// Sleeps for a short while at most.
MEGALOOM_DEVICE bool barrier_try_wait(Barrier& barrier, u32 parity) {
  u32 passed;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(passed)
               : "r"(shared_address(&barrier)), "r"(parity)
               : "memory");
  return passed != 0;
}
/// Orders ordinary accesses before the copy engine's.
MEGALOOM_DEVICE void fence_copy_engine() { asm volatile("fence.proxy.async;" ::: "memory"); }
/// The same for shared memory alone, and for wgmma's reads too.
MEGALOOM_DEVICE void fence_shared_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

MEGALOOM_DEVICE void prefetch_l2(const void* source, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
}

/// The reverse of load_transposed: column c of matrix m goes to `row_of(8 m + c)`.
template <class RowOf>
MEGALOOM_DEVICE void store_transposed(int lane, RowOf row_of, Words<4> value) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row_of(lane))),
      "r"(value.word[0]), "r"(value.word[1]), "r"(value.word[2]), "r"(value.word[3])
      : "memory");
}

MEGALOOM_DEVICE u32 multiply_pairs(u32 first, u32 second) {
  u32 pair;
  asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(pair) : "r"(first), "r"(second));
  return pair;
}
}  // namespace megaloom::device
