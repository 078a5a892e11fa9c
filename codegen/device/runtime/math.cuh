#pragma once

#include "codegen/device/arch/primitives.cuh"

namespace megaloom::device {

constexpr float kLog2E = 1.4426950408889634F;

MEGALOOM_DEVICE constexpr int least(int a, int b) { return a < b ? a : b; }
MEGALOOM_DEVICE constexpr int greatest(int a, int b) { return a > b ? a : b; }
MEGALOOM_DEVICE constexpr int ceil_div(int value, int divisor) { return (value + divisor - 1) / divisor; }
MEGALOOM_DEVICE constexpr int round_up(int value, int multiple) { return ceil_div(value, multiple) * multiple; }

MEGALOOM_DEVICE float low_bf16(u32 pair) { return as_float(pair << 16); }
MEGALOOM_DEVICE float high_bf16(u32 pair) { return as_float(pair & 0xFFFF0000); }

template <int kCount>
MEGALOOM_DEVICE float bf16_at(const Words<kCount>& words, int index) {
  return index % 2 == 0 ? low_bf16(words.word[index / 2]) : high_bf16(words.word[index / 2]);
}

/// Registers take no index, so a loop that is not unrolled works on the first value, and turns them all.
template <class Value, int kCount>
MEGALOOM_DEVICE void rotate(Value (&values)[kCount]) {
  const Value first = values[0];
  MEGALOOM_UNROLL
  for (int i = 1; i < kCount; ++i) values[i - 1] = values[i];
  values[kCount - 1] = first;
}

/// SplitMix64's step.
MEGALOOM_DEVICE u64 mix(u64 value) {
  value += 0x9E3779B97F4A7C15;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

MEGALOOM_DEVICE float silu(float value) { return value * reciprocal(1 + power_of_two(-value * kLog2E)); }

/// Sums over the lanes that differ only in the bits from `kFirst` up to `kEnd`. Every lane gets the same bits.
template <int kEnd = 32, int kFirst = 1>
MEGALOOM_DEVICE float lane_sum(float value) {
  MEGALOOM_UNROLL
  for (int lanes = kFirst; lanes < kEnd; lanes *= 2) value += as_float(shuffle_xor(as_bits(value), lanes));
  return value;
}

/// The sum over the lanes before this one.
MEGALOOM_DEVICE u32 lane_prefix(u32 value, int lane) {
  u32 before = 0;
  MEGALOOM_UNROLL
  for (int lanes = 1; lanes < 32; lanes *= 2) {
    const u32 other = shuffle_xor(value, lanes);
    if ((lane & lanes) != 0) before += other;
    value += other;
  }
  return before;
}

template <int kEnd = 32, int kFirst = 1>
MEGALOOM_DEVICE float lane_max(float value) {
  MEGALOOM_UNROLL
  for (int lanes = kFirst; lanes < kEnd; lanes *= 2) {
    value = maximum(value, as_float(shuffle_xor(as_bits(value), lanes)));
  }
  return value;
}

}  // namespace megaloom::device
