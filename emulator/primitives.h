#pragma once

// The host's version of the inline PTX in codegen/device/arch/, which documents each function. It includes no
// standard header: this is compiled once for every emulated kernel.

#include "emulator/machine.h"
#include "manifest/numbers.h"

#define MEGALOOM_DEVICE inline
#define MEGALOOM_KERNEL(name, Args) extern "C" __attribute__((visibility("default"))) void name(const Args& args)
#define MEGALOOM_UNROLL
#define MEGALOOM_UNROLL_BY_4
#define MEGALOOM_NO_UNROLL

namespace megaloom::device {

using namespace abi;

inline emulator::Machine* machine = nullptr;

extern "C" __attribute__((visibility("default"), used)) inline void megaloom_attach(emulator::Machine* host) {
  machine = host;
}

template <int kCount>
struct alignas(4 * kCount) Words {
  u32 word[kCount];
};

struct alignas(8) Barrier {
  u64 state;
};

inline int thread_index() { return machine->thread->index; }
inline int block_index() { return machine->thread->block; }
inline int block_count() { return machine->thread->blocks; }
inline u32 sm_index() { return block_index(); }
inline char* shared_memory() { return machine->thread->shared; }
inline u64 now_ns() { return machine->now_ns(); }
inline u32 short_now_ns() { return static_cast<u32>(now_ns()); }
inline void sync_block() { machine->sync(emulator::Scope::kBlock); }
template <int kThreads>
inline void sync_first_threads() {
  machine->sync(emulator::Scope::kConsumers);
}
inline void sync_warp() { machine->sync(emulator::Scope::kWarp); }
inline bool is_elected() { return thread_index() % 32 == 0; }
constexpr u32 kPollsPerReading = 32;
inline void relax() { machine->await_store(); }
inline void trap() { machine->fault("a wait within a worker timed out"); }
inline void allow_next_kernel() {}
inline void await_previous_kernel() {}

inline void barrier_init(Barrier& barrier, int arrivals) { machine->barrier_init(&barrier, arrivals); }
inline void barrier_arrive(Barrier& barrier) { machine->barrier_arrive(&barrier, 0); }
inline void barrier_arrive(Barrier& barrier, u32 times) {
  while (times-- > 0) barrier_arrive(barrier);
}
inline void barrier_arrive_expecting(Barrier& barrier, u32 bytes) { machine->barrier_arrive(&barrier, bytes); }
inline bool barrier_try_wait(Barrier& barrier, u32 parity) { return machine->barrier_try_wait(&barrier, parity); }
inline bool barrier_test(Barrier& barrier, u32 parity) { return machine->barrier_test(&barrier, parity); }
inline void fence_copy_engine() { machine->fence_async(); }
inline void fence_shared_async() { machine->fence_async(); }

inline void check_alignment(u64 address, u64 alignment) {
  if (address % alignment != 0) machine->fault("misaligned address");
}
inline void bulk_copy(void* destination, const void* source, u32 bytes, Barrier& landed) {
  check_alignment(reinterpret_cast<u64>(destination) | reinterpret_cast<u64>(source) | bytes, 16);
  machine->bulk_copy(destination, source, bytes, &landed);
}
inline void prefetch_l2(const void* source, u32 bytes) { check_alignment(reinterpret_cast<u64>(source) | bytes, 16); }

template <int kCount>
inline Words<kCount> load_relaxed(const void* source) {
  check_alignment(reinterpret_cast<u64>(source), sizeof(Words<kCount>));
  return *static_cast<const Words<kCount>*>(source);
}
template <int kCount>
inline Words<kCount> load_constant(const void* source) {
  return load_relaxed<kCount>(source);
}
template <int kCount>
inline void store_relaxed(void* destination, Words<kCount> value) {
  check_alignment(reinterpret_cast<u64>(destination), sizeof value);
  *static_cast<Words<kCount>*>(destination) = value;
  machine->announce_store();
}
inline u32 load_acquire(const u32* source) { return *source; }
inline void increment_release(u32* counter) { store_relaxed<1>(counter, {*counter + 1}); }
inline void increment_on_peer(u32* counter) { increment_release(counter); }
inline void store_release(u32* destination, u32 value) { store_relaxed<1>(destination, {value}); }
inline u32 load_from_host(const u32* source) { return __atomic_load_n(source, __ATOMIC_ACQUIRE); }
inline void publish_to_host(u32* destination, u32 value) { __atomic_store_n(destination, value, __ATOMIC_RELEASE); }
inline u32 fetch_add(u32* address, u32 value) {
  store_relaxed<1>(address, {*address + value});
  return *address - value;
}
inline u32 fetch_increment_ordered(u32* counter) { return fetch_add(counter, 1); }
inline u32 compare_and_swap(u32* address, u32 expected, u32 desired) {
  const u32 found = *address;
  if (found == expected) *address = desired;
  return found;
}

inline u32 shuffle_xor(u32 value, int lanes) { return machine->shuffle_xor(value, lanes); }
inline u32 from_first_lane(u32 value) { return shuffle_xor(value, thread_index() % 32); }
inline bool any_active_lane(bool value) { return value; }
inline u32 warp_max(u32 value) {
  for (int lanes = 1; lanes < 32; lanes *= 2) {
    if (const u32 other = shuffle_xor(value, lanes); other > value) value = other;
  }
  return value;
}
inline void mma(float (&sums)[4], Words<4> a, u32 b0, u32 b1) { machine->mma(sums, a.word, b0, b1); }
template <class RowOf>
inline Words<4> load_matrices(int lane, RowOf row_of) {
  Words<4> value;
  for (int matrix = 0; matrix < 4; ++matrix) value.word[matrix] = row_of(8 * matrix + lane / 4)->word[lane % 4];
  return value;
}
template <class RowOf>
inline Words<4> load_transposed(int lane, RowOf row_of) {
  Words<4> value = {};
  for (int i = 0; i < 8; ++i) {
    const u32 pair = row_of(i / 2 * 8 + lane % 4 * 2 + i % 2)->word[lane / 8];
    value.word[i / 2] |= (pair >> lane / 4 % 2 * 16 & 0xFFFF) << 16 * (i % 2);
  }
  return value;
}

template <class RowOf>
inline void store_transposed(int lane, RowOf row_of, Words<4> value) {
  for (int i = 0; i < 8; ++i) {
    const auto element = static_cast<unsigned short>(value.word[i / 2] >> 16 * (i % 2));
    __builtin_memcpy(reinterpret_cast<char*>(row_of(i / 2 * 8 + lane % 4 * 2 + i % 2)) + lane / 4 * 2, &element, 2);
  }
}

template <int kTaken>
inline void take_registers() {}
template <int kTaken>
inline void give_up_registers() {}
inline void sync_with_feeders() { machine->sync(emulator::Scope::kConsumersAndFeeders); }
inline void copy_async(void* destination, const void* source, bool present) {
  check_alignment(reinterpret_cast<u64>(destination) | reinterpret_cast<u64>(source), 16);
  machine->copy_async(destination, present ? source : nullptr);
}
inline void barrier_arrive_after_copies(Barrier& barrier) { machine->barrier_arrive_after_copies(&barrier); }
inline void acquire_map(const TensorMap* /*map*/) {}
inline void prefetch_map(const void* /*map*/) {}
inline void copy_box(void* destination, const void* map, int row, int column, Barrier& landed) {
  check_alignment(static_cast<char*>(destination) - shared_memory(), 1024);
  machine->copy_box(static_cast<char*>(destination), *static_cast<const MatrixView*>(map), row, column, &landed);
}
#ifndef MEGALOOM_WITHOUT_WGMMA
inline void wgmma_begin() {}
inline void wgmma_commit() { machine->wgmma_commit(); }
template <int kPending>
inline void wgmma_await() {
  machine->wgmma_await(kPending);
}
template <int kSums>
inline void wgmma_settle(float (& /*sums*/)[kSums]) {}
template <bool kAdds = true, int kSlabBytes = 0, int kSums>
inline void wgmma(float (&sums)[kSums], const Words<4>& a, const char* rows, int k) {
  check_alignment(rows - shared_memory(), 1024);
  machine->wgmma(sums, a.word, {rows, 2 * kSums, k, kSlabBytes, kAdds});
}
template <int kBandBytes, int kSums>
inline void wgmma(float (&sums)[kSums], const char* a, const char* rows, int k) {
  check_alignment(rows - shared_memory(), 1024);
  const char* own = a + 512 * k + thread_index() / 32 % 4 * 2 * kBandBytes + thread_index() % 32 / 4 * 16;
  machine->wgmma(sums, own, own + kBandBytes, {rows, 2 * kSums, k, 0, true});
}
#endif

inline float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }
inline u32 pack_bf16(float low, float high) {
  const auto round = [](float value) {
    const u32 bits = as_bits(value);
    return __builtin_isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}
inline u32 multiply_pairs(u32 first, u32 second) {
  return pack_bf16(as_float(first << 16) * as_float(second << 16),
                   as_float(first & 0xFFFF0000) * as_float(second & 0xFFFF0000));
}
inline u32 multiply_add_pairs(u32 first, u32 second, u32 addend) {
  return pack_bf16(as_float(first << 16) * as_float(second << 16) + as_float(addend << 16),
                   as_float(first & 0xFFFF0000) * as_float(second & 0xFFFF0000) + as_float(addend & 0xFFFF0000));
}
inline u32 pack_fp8(float low, float high) { return E4M3::nearest(low) | E4M3::nearest(high) << 8; }
inline u32 pick_bytes(u32 first, u32 second, u32 choice) {
  u32 picked = 0;
  for (int place = 0; place < 4; ++place, choice >>= 4) {
    const u32 byte = (choice % 8 < 4 ? first : second) >> choice % 4 * 8 & 0xFF;
    picked |= ((choice & 8) != 0 ? byte / 128 * 0xFF : byte) << 8 * place;
  }
  return picked;
}
inline u32 pair_halves(u32 first, u32 second, bool high) {
  return high ? first >> 16 | (second & 0xFFFF0000) : (first & 0xFFFF) | second << 16;
}
inline u32 largest_of(u32 a, u32 b, u32 c) { return a > b ? (a > c ? a : c) : (b > c ? b : c); }
inline float maximum(float a, float b) { return __builtin_fmaxf(a, b); }
inline float power_of_two(float exponent) { return __builtin_exp2f(exponent); }
inline float logarithm(float value) { return __builtin_logf(value); }
inline float power(float base, float exponent) { return __builtin_powf(base, exponent); }
inline float square_root(float value) { return __builtin_sqrtf(value); }
inline float hyperbolic_tangent(float value) { return __builtin_tanhf(value); }
inline float error_function(float value) { return __builtin_erff(value); }
inline float reciprocal(float value) { return 1 / value; }
inline float reciprocal_root(float value) { return 1 / __builtin_sqrtf(value); }
inline void sine_cosine(float angle, float& sine, float& cosine) {
  sine = __builtin_sinf(angle);
  cosine = __builtin_cosf(angle);
}

}  // namespace megaloom::device
