#pragma once

// The instructions that every card has. primitives.cuh says where the others are.

#include "manifest/abi.h"
#include "manifest/numbers.h"

#define MEGALOOM_DEVICE __device__ __forceinline__
#define MEGALOOM_KERNEL(name, Args)                                         \
  extern "C" __global__ __launch_bounds__(megaloom::abi::kWideBlockThreads, \
                                          1) void name(const __grid_constant__ Args args)
// A kernel with ranks polls what other GPUs write, so it defines this as "sys".
#ifndef MEGALOOM_SCOPE
#define MEGALOOM_SCOPE "gpu"
#endif
#define MEGALOOM_UNROLL _Pragma("unroll")
#define MEGALOOM_UNROLL_BY_4 _Pragma("unroll 4")
#define MEGALOOM_NO_UNROLL _Pragma("unroll 1")

namespace megaloom::device {

using namespace abi;

template <int kCount>
struct alignas(4 * kCount) Words {
  u32 word[kCount];
};

// ---- Threads

/// Volatile, or every tile's address arithmetic is hoisted out of the task loop and kept in registers.
MEGALOOM_DEVICE int thread_index() {
  int index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  __builtin_assume(index >= 0 && index < kWideBlockThreads);
  return index;
}
/// For Blackwell too, where ptxas would spill it.
MEGALOOM_DEVICE int block_index() {
  int index = static_cast<int>(blockIdx.x);
  if constexpr (kHasBulkCopy && !kHasWgmma) asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(index));
  return index;
}
MEGALOOM_DEVICE int block_count() { return gridDim.x; }
MEGALOOM_DEVICE u32 sm_index() {
  u32 index;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(index));
  return index;
}
MEGALOOM_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char bytes[];
  return bytes;
}
MEGALOOM_DEVICE u64 now_ns() {
  u64 time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}
/// The low half of the same clock.
MEGALOOM_DEVICE u32 short_now_ns() {
  u32 time;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(time)::"memory");
  return time;
}
MEGALOOM_DEVICE void sync_block() { __syncthreads(); }
template <int kThreads>
MEGALOOM_DEVICE void sync_first_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory");
}
MEGALOOM_DEVICE void sync_with_feeders() { asm volatile("bar.sync 2, %0;" ::"n"(kWideBlockThreads - 32) : "memory"); }

MEGALOOM_DEVICE void sync_warp() { __syncwarp(); }
constexpr u32 kPollsPerReading = 256;  ///< of the clock, in a wait

/// Called between two polls of global memory.
MEGALOOM_DEVICE void relax() {}
MEGALOOM_DEVICE void trap() { __trap(); }
// ---- Barriers in shared memory, and the copies that complete on them

struct alignas(8) Barrier {
  u64 state;
};

MEGALOOM_DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

MEGALOOM_DEVICE void barrier_init(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)), "r"(arrivals) : "memory");
}
MEGALOOM_DEVICE void barrier_arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}
/// Returns at once.
MEGALOOM_DEVICE bool barrier_test(Barrier& barrier, u32 parity) {
  u32 passed;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(passed)
               : "r"(shared_address(&barrier)), "r"(parity)
               : "memory");
  return passed != 0;
}
/// 16 bytes from global to shared memory, or zeros if they are not `present`.
MEGALOOM_DEVICE void copy_async(void* destination, const void* source, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(destination)), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
}
/// Arrives once all of this thread's copies so far have landed.
MEGALOOM_DEVICE void barrier_arrive_after_copies(Barrier& barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

// ---- Global memory

/// For memory that nothing writes during a launch.
template <int kCount>
MEGALOOM_DEVICE Words<kCount> load_constant(const void* source) {
  Words<kCount> value;
  u32* word = value.word;
  if constexpr (kCount == 1) {
    asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(word[0]) : "l"(source));
  } else if constexpr (kCount == 2) {
    asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "l"(source));
  } else {
    asm volatile("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(source));
  }
  return value;
}

/// Each word is read whole and fresh, but in no order with the others.
template <int kCount>
MEGALOOM_DEVICE Words<kCount> load_relaxed(const void* source) {
  Words<kCount> value;
  u32* word = value.word;
  if constexpr (kCount == 1) {
    asm volatile("ld.relaxed." MEGALOOM_SCOPE ".global.u32 %0, [%1];" : "=r"(word[0]) : "l"(source) : "memory");
  } else if constexpr (kCount == 2) {
    asm volatile("ld.relaxed." MEGALOOM_SCOPE ".global.v2.u32 {%0, %1}, [%2];"
                 : "=r"(word[0]), "=r"(word[1])
                 : "l"(source)
                 : "memory");
  } else {
    asm volatile("ld.relaxed." MEGALOOM_SCOPE ".global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(source)
                 : "memory");
  }
  return value;
}

template <int kCount>
MEGALOOM_DEVICE void store_relaxed(void* destination, Words<kCount> value) {
  const u32* word = value.word;
  if constexpr (kCount == 1) {
    asm volatile("st.relaxed." MEGALOOM_SCOPE ".global.u32 [%0], %1;" ::"l"(destination), "r"(word[0]) : "memory");
  } else if constexpr (kCount == 2) {
    asm volatile("st.relaxed." MEGALOOM_SCOPE ".global.v2.u32 [%0], {%1, %2};" ::"l"(destination), "r"(word[0]),
                 "r"(word[1])
                 : "memory");
  } else {
    asm volatile("st.relaxed." MEGALOOM_SCOPE ".global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(destination), "r"(word[0]),
                 "r"(word[1]), "r"(word[2]), "r"(word[3])
                 : "memory");
  }
}

MEGALOOM_DEVICE u32 load_acquire(const u32* source) {
  u32 value;
  asm volatile("ld.acquire." MEGALOOM_SCOPE ".global.u32 %0, [%1];" : "=r"(value) : "l"(source) : "memory");
  return value;
}
MEGALOOM_DEVICE void increment_release(u32* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}
MEGALOOM_DEVICE void increment_on_peer(u32* counter) {
  asm volatile("red.release.sys.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}
MEGALOOM_DEVICE void store_release(u32* destination, u32 value) {
  asm volatile("st.release.gpu.global.u32 [%0], %1;" ::"l"(destination), "r"(value) : "memory");
}
MEGALOOM_DEVICE u32 load_from_host(const u32* source) {
  u32 value;
  asm volatile("ld.acquire.sys.global.u32 %0, [%1];" : "=r"(value) : "l"(source) : "memory");
  return value;
}
MEGALOOM_DEVICE void publish_to_host(u32* destination, u32 value) {
  asm volatile("st.release.sys.global.u32 [%0], %1;" ::"l"(destination), "r"(value) : "memory");
}
/// In shared or global memory, and relaxed.
MEGALOOM_DEVICE u32 fetch_add(u32* address, u32 value) { return atomicAdd(address, value); }
MEGALOOM_DEVICE u32 fetch_increment_ordered(u32* counter) {
  u32 before;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
  return before;
}
MEGALOOM_DEVICE u32 compare_and_swap(u32* address, u32 expected, u32 desired) {
  return atomicCAS(address, expected, desired);
}

// ---- Warps

MEGALOOM_DEVICE u32 shuffle_xor(u32 value, int lanes) { return __shfl_xor_sync(0xFFFFFFFF, value, lanes); }
MEGALOOM_DEVICE u32 from_first_lane(u32 value) { return __shfl_sync(0xFFFFFFFF, value, 0); }
/// Among the lanes that happen to be together, which may be this one alone.
MEGALOOM_DEVICE bool any_active_lane(bool value) { return __any_sync(__activemask(), value); }
MEGALOOM_DEVICE u32 warp_max(u32 value) { return __reduce_max_sync(0xFFFFFFFF, value); }

/// sums (16 x 8) += a (16 x 16) x b (16 x 8), in the fragment layouts of mma.m16n8k16.
MEGALOOM_DEVICE void mma(float (&sums)[4], Words<4> a, u32 b0, u32 b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "r"(b0), "r"(b1));
}

/// Four 8 x 8 matrices in shared memory, a word of each, in mma's layout. Row r of matrix m is at `row_of(8 m + r)`.
template <class RowOf>
MEGALOOM_DEVICE Words<4> load_matrices(int lane, RowOf row_of) {
  Words<4> value;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.word[0]), "=r"(value.word[1]), "=r"(value.word[2]), "=r"(value.word[3])
               : "r"(shared_address(row_of(lane)))
               : "memory");
  return value;
}
/// The same, with each matrix transposed.
template <class RowOf>
MEGALOOM_DEVICE Words<4> load_transposed(int lane, RowOf row_of) {
  Words<4> value;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.word[0]), "=r"(value.word[1]), "=r"(value.word[2]), "=r"(value.word[3])
               : "r"(shared_address(row_of(lane)))
               : "memory");
  return value;
}

// ---- Arithmetic

MEGALOOM_DEVICE float as_float(u32 bits) { return __uint_as_float(bits); }
MEGALOOM_DEVICE u32 as_bits(float value) { return __float_as_uint(value); }
/// Rounds to nearest. A NaN becomes the canonical one, so the result is never poison.
MEGALOOM_DEVICE u32 pack_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
MEGALOOM_DEVICE u32 multiply_add_pairs(u32 first, u32 second, u32 addend) {
  u32 pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(first), "r"(second), "r"(addend));
  return pair;
}
/// Two E4M3 in the low half. It rounds to nearest, and saturates.
MEGALOOM_DEVICE u32 pack_fp8(float low, float high) {
#if __CUDA_ARCH__ >= 890
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return E4M3::nearest(low) | E4M3::nearest(high) << 8;
#endif
}
/// Each digit of `choice` picks one of the two words' bytes or, with 8 added, fills a byte with that one's sign.
MEGALOOM_DEVICE u32 pick_bytes(u32 first, u32 second, u32 choice) {
  u32 picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(first), "r"(second), "r"(choice));
  return picked;
}
/// The low halves, or the high halves, of two words.
MEGALOOM_DEVICE u32 pair_halves(u32 first, u32 second, bool high) {
  return __byte_perm(first, second, high ? 0x7632 : 0x5410);
}
MEGALOOM_DEVICE u32 largest_of(u32 a, u32 b, u32 c) { return __vimax3_u32(a, b, c); }
MEGALOOM_DEVICE float maximum(float a, float b) { return fmaxf(a, b); }
MEGALOOM_DEVICE float power_of_two(float exponent) {
  float value;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(exponent));
  return value;
}
MEGALOOM_DEVICE float logarithm(float value) { return logf(value); }
MEGALOOM_DEVICE float power(float base, float exponent) { return powf(base, exponent); }
MEGALOOM_DEVICE float square_root(float value) { return sqrtf(value); }
MEGALOOM_DEVICE float hyperbolic_tangent(float value) { return tanhf(value); }
MEGALOOM_DEVICE float error_function(float value) { return erff(value); }
MEGALOOM_DEVICE float reciprocal(float value) { return __fdividef(1.0F, value); }
MEGALOOM_DEVICE float reciprocal_root(float value) { return rsqrtf(value); }
/// Reduces the angle in double precision: sincosf would do it through local memory.
MEGALOOM_DEVICE void sine_cosine(float angle, float& sine, float& cosine) {
  constexpr double kTurn = 6.283185307179586;
  const double turns = angle * (1 / kTurn);
  __sincosf(static_cast<float>((turns - rint(turns)) * kTurn), &sine, &cosine);
}

}  // namespace megaloom::device
