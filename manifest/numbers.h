#pragma once

// Narrow numbers, and rounding to them. The loading kernel and the reference share this, and agree to the bit: no
// expression here can be contracted into an inexact fused multiply-add.

#include "manifest/weight_format.h"

namespace megaloom::abi {

MEGALOOM_PORTABLE float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
MEGALOOM_PORTABLE u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }

/// A sign, an exponent and a mantissa, with subnormals. Codes past the largest are not numbers.
template <int kExponentBits, int kMantissaBits, u32 kLargestCode>
struct Minifloat {
  static constexpr int kSignBit = kExponentBits + kMantissaBits;
  static constexpr int kDropped = 23 - kMantissaBits;
  static constexpr u32 kRebias = (128U - (1U << (kExponentBits - 1))) << 23;
  /// A float32 whose last place is worth the smallest subnormal.
  static constexpr u32 kSubnormalUnit = kRebias + ((1U + kDropped) << 23);

  static MEGALOOM_PORTABLE float value(u32 code) {
    const u32 size = code % (1U << kSignBit);
    const float magnitude = size >> kMantissaBits == 0 ? float_of(kSubnormalUnit + size) - float_of(kSubnormalUnit)
                                                       : float_of((size << kDropped) + kRebias);
    const u32 special = 0x7F800000 | (size - kLargestCode - 1) | (kExponentBits == 4 ? 1U << 22 : 0);
    return float_of((size > kLargestCode ? special : bits_of(magnitude)) | code >> kSignBit << 31);
  }

  /// Ties go to even, and whatever is too large saturates.
  static MEGALOOM_PORTABLE u32 nearest(float value) {
    const u32 size = bits_of(value) & 0x7FFFFFFF;
    const u32 code = size < kRebias + (1U << 23)
                         ? bits_of(float_of(size) + float_of(kSubnormalUnit)) - kSubnormalUnit
                         : (size - kRebias + (1U << (kDropped - 1)) - 1 + (size >> kDropped & 1)) >> kDropped;
    return (code < kLargestCode ? code : kLargestCode) | bits_of(value) >> 31 << kSignBit;
  }
};
using E2M1 = Minifloat<2, 1, 0x7>;
using E4M3 = Minifloat<4, 3, 0x7E>;
using Float16 = Minifloat<5, 10, 0x7BFF>;

/// Of a finite value.
MEGALOOM_PORTABLE float nearest_bf16(float value) {
  return float_of((bits_of(value) + 0x7FFF + (bits_of(value) >> 16 & 1)) & 0xFFFF0000);
}

/// What turns the codes of a group into weights.
struct Scale {
  float factor;
  u32 small;  ///< the zero point of INT4, or the code of FP4's scale
};

MEGALOOM_PORTABLE float step_of(Element element, Scale scale) {
  if (element == Element::kMxfp4) return float_of(scale.small << 23);
  return element == Element::kNvfp4 ? E4M3::value(scale.small) * scale.factor : scale.factor;
}

MEGALOOM_PORTABLE float dequantize(Element element, u32 code, Scale scale) {
  if (element == Element::kInt4) return (static_cast<float>(code) - static_cast<float>(scale.small)) * scale.factor;
  return (element == Element::kFp8 ? E4M3::value(code) : E2M1::value(code)) * step_of(element, scale);
}

/// How far some values reach on either side of zero. These are the bits of magnitudes, so that a NaN wins.
struct Reach {
  u32 above;
  u32 below;

  MEGALOOM_PORTABLE void add(float value) {
    const u32 size = bits_of(value) & 0x7FFFFFFF;
    above = size == bits_of(value) && size > above ? size : above;
    below = size != bits_of(value) && size > below ? size : below;
  }
  [[nodiscard]] MEGALOOM_PORTABLE u32 peak() const { return above > below ? above : below; }
};

/// To the nearest whole number, for values well within 2^22.
MEGALOOM_PORTABLE int nearest_integer(float value) {
  return static_cast<int>(bits_of(value + 0x1.8p23F) - bits_of(0x1.8p23F));
}

/// `band_peak` is the largest magnitude in this band of the slab.
MEGALOOM_PORTABLE Scale fit_scale(const WeightFormat& format, Reach group, u32 band_peak) {
  if (format.element == Element::kInt4) {
    // The factor's last byte is left to the zero point.
    const float factor = float_of(bits_of((float_of(group.above) + float_of(group.below)) / 15) & ~0xFFU);
    return {factor, factor > 0 ? static_cast<u32>(nearest_integer(float_of(group.below) / factor)) % 16 : 0};
  }
  if (format.element == Element::kFp8) return {float_of(format.factor_rows() > 1 ? band_peak : group.peak()) / 448, 0};
  if (const u32 exponent = group.peak() >> 23; format.element == Element::kMxfp4)
    return {1, exponent == 255 ? exponent : (exponent > 3 ? exponent - 2 : 1)};
  // A power of two, so that the weights come out the same wherever a slab begins.
  const float factor = float_of(band_peak & 0x7F800000) / 1024;
  return {factor, factor > 0 ? E4M3::nearest(float_of(group.peak()) / 6 / factor) : 0};
}

MEGALOOM_PORTABLE u32 quantize(Element element, float value, Scale scale) {
  const float step = step_of(element, scale);
  const float steps = step > 0 ? value / step : 0;
  if (element != Element::kInt4) return element == Element::kFp8 ? E4M3::nearest(steps) : E2M1::nearest(steps);
  const int code = nearest_integer(steps) + static_cast<int>(scale.small);
  return code < 0 ? 0 : (code > 15 ? 15 : code);
}

/// Stands in for a weight that no checkpoint gives.
struct Noise {
  u64 seed;
  float mean;
  float spread;     ///< it is uniform in mean +- spread
  u32 is_gaussian;  ///< or has the same variance around 0, and tails as trained weights do

  [[nodiscard]] MEGALOOM_PORTABLE float at(u64 index) const {
    const u64 first = (seed + index) * 0x9E3779B97F4A7C15;
    u64 mixed = (first ^ first >> 32) * 0xD6E8FEB86659FD93;
    if (is_gaussian == 0)
      return nearest_bf16(mean +
                          static_cast<float>(static_cast<int>(mixed >> 56) * 2 - 255) * nearest_bf16(spread / 256));
    // The sum of eight random bytes, and a random fraction.
    mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93;
    mixed ^= mixed >> 32;
    const u64 pairs = (mixed & 0x00FF00FF00FF00FF) + (mixed >> 8 & 0x00FF00FF00FF00FF);
    const auto sum = static_cast<int>(pairs * 0x0001000100010001 >> 48 << 12 | first >> 52);
    return nearest_bf16(static_cast<float>(2 * sum + 1 - (2041 << 12)) * (spread / (8192 * 362.04F)));
  }
};

}  // namespace megaloom::abi
