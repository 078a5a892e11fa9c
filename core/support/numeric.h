#pragma once

#include <bit>
#include <cstdint>

namespace megaloom {

using std::int64_t;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

constexpr float from_bf16(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

/// The nearest bfloat16 to a finite value, ties to even.
constexpr float round_to_bf16(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return from_bf16(static_cast<std::uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16));
}

}  // namespace megaloom
