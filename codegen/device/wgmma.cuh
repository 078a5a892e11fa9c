#pragma once

// The rest of hopper.cuh: a warpgroup's asynchronous products, and the copies that feed them.

namespace megaloom::device {

/// Whole warpgroups call these. A block starts with 168 registers a thread.
MEGALOOM_DEVICE void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 216;"); }
MEGALOOM_DEVICE void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 72;"); }

/// 16 bytes from global to shared memory, or zeros if they are not `present`.
MEGALOOM_DEVICE void copy_async(void* destination, const void* source, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(destination)), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
}
MEGALOOM_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
/// Until at most this many of the thread's committed groups are under way.
template <int kPending>
MEGALOOM_DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}
/// Orders this thread's writes to shared memory before wgmma's reads.
MEGALOOM_DEVICE void fence_tensor_core() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

MEGALOOM_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
MEGALOOM_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
MEGALOOM_DEVICE void wgmma_await() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}
/// Keeps the compiler from reading sums before the wait that precedes this.
MEGALOOM_DEVICE void wgmma_settle(float (&sums)[kWgmmaColumns / 2]) {
  MEGALOOM_UNROLL
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

/// For each of four warps, sums (16 x 64) += a (16 x 16) x b^T, in mma's layouts. b is fragment `k` of 64 rows of 128
/// bytes at `rows`, which is aligned to 1024; 16-byte piece i of row r lies at i ^ r % 8.
MEGALOOM_DEVICE void wgmma(float (&sums)[kWgmmaColumns / 2], const Words<4>& a, const char* rows, int k) {
  constexpr u64 kSwizzledRows = u64{1} << 62 | u64{1024 / 16} << 32 | u64{1} << 16;
  const u64 descriptor = kSwizzledRows | ((shared_address(rows) + 32 * k) / 16 & 0x3FFF);
#define MEGALOOM_FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, 1, 1, 1, 0;"
      : MEGALOOM_FOUR(0), MEGALOOM_FOUR(4), MEGALOOM_FOUR(8), MEGALOOM_FOUR(12), MEGALOOM_FOUR(16), MEGALOOM_FOUR(20),
        MEGALOOM_FOUR(24), MEGALOOM_FOUR(28)
      : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(descriptor));
#undef MEGALOOM_FOUR
}

}  // namespace megaloom::device
