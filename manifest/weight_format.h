#pragma once

// How a matrix lies in device memory. It is cut into strips of 16 rows, and a strip is contiguous, so any part of it
// is one bulk copy. In bfloat16 a strip is a run of 16 x 16 fragments, in which a lane's 16 bytes are its A operand of
// mma.m16n8k16. In a narrower format it is a run of slabs: the codes of 128 columns, and then their scales.

#include "manifest/abi.h"

#ifdef __CUDACC__
#define MEGALOOM_PORTABLE __device__ __forceinline__
#else
#define MEGALOOM_PORTABLE inline
#endif

namespace megaloom::abi {

constexpr int kSlabColumns = 128;
/// The rows of a strip that come from one checkpoint tensor, at the least.
constexpr int kBandRows = 8;

enum class Element : u32 {  // NOLINT(performance-enum-size)
  kBf16,
  kLossless,  ///< bfloat16 with 4 bits of its exponent, and patches for the weights that need more
  kFp8,       ///< E4M3 x factor
  kInt4,      ///< (code - zero point) x factor
  kNvfp4,     ///< E2M1 x an E4M3 scale x factor
  kMxfp4,     ///< E2M1 x an E8M0 scale
};

/// The weights that share a scale. 0 stands for all rows, or all columns.
struct ScaleGroup {
  int rows;
  int columns;

  [[nodiscard]] MEGALOOM_PORTABLE constexpr bool is_supported() const {
    return columns % kSlabColumns == 0 || columns == 16 || columns == 32 || columns == 64;
  }
};

struct WeightFormat {
  Element element;
  ScaleGroup group;

  [[nodiscard]] MEGALOOM_PORTABLE constexpr bool is_plain() const { return element == Element::kBf16; }
  [[nodiscard]] MEGALOOM_PORTABLE constexpr bool is_quantized() const { return element > Element::kLossless; }
  [[nodiscard]] MEGALOOM_PORTABLE constexpr bool is_fp4() const { return element > Element::kInt4; }
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int bits() const {
    return element >= Element::kInt4 ? 4 : 16 - 4 * static_cast<int>(element);
  }

  // Factors are float32. A slab repeats that of a larger group, so that it needs nothing from outside.
  [[nodiscard]] MEGALOOM_PORTABLE constexpr bool has_factors() const {
    return is_quantized() && element != Element::kMxfp4;
  }
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int factor_rows() const {
    return is_fp4() || group.rows % kBandRows == 0 ? kBandRows : 1;
  }
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int scale_columns() const {
    return group.columns % kSlabColumns == 0 ? kSlabColumns : group.columns;
  }
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int factor_columns() const {
    return is_fp4() ? kSlabColumns : scale_columns();
  }

  /// Whether a matrix that is stored so gives the same slabs. A shard was only checked against this format's groups.
  [[nodiscard]] MEGALOOM_PORTABLE constexpr bool can_hold(const WeightFormat& stored) const {
    return element == stored.element && factor_rows() == stored.factor_rows() &&
           scale_columns() == stored.scale_columns() && (group.rows != 0 || stored.group.rows == 0) &&
           (group.columns != 0 || stored.group.columns == 0);
  }

  // A slab's parts, in their order.
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int code_bytes() const { return 2 * kSlabColumns * bits(); }
  /// Lossless slabs have their patches here.
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int factor_bytes() const {
    if (!has_factors()) return element == Element::kLossless ? 16 : 0;
    const int bytes = 4 * (16 / factor_rows()) * (kSlabColumns / factor_columns());
    return bytes < 16 ? 16 : bytes;
  }
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int small_scale_bytes() const {
    return is_fp4() ? 16 * kSlabColumns / group.columns : 0;
  }
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int slab_bytes() const {
    return code_bytes() + factor_bytes() + small_scale_bytes();
  }

  [[nodiscard]] MEGALOOM_PORTABLE constexpr int padded(int columns) const {
    const int unit = is_plain() ? 16 : kSlabColumns;
    return (columns + unit - 1) / unit * unit;
  }
  /// Of a strip's first columns.
  [[nodiscard]] MEGALOOM_PORTABLE constexpr int strip_bytes(int columns) const {
    return is_plain() ? 32 * padded(columns) : padded(columns) / kSlabColumns * slab_bytes();
  }
};

MEGALOOM_PORTABLE constexpr bool operator==(const ScaleGroup& first, const ScaleGroup& second) {
  return first.rows == second.rows && first.columns == second.columns;
}
MEGALOOM_PORTABLE constexpr bool operator==(const WeightFormat& first, const WeightFormat& second) {
  return first.element == second.element && first.group == second.group;
}

/// In lossless packing, a band of a slab keeps exponents as their distance from a base. That takes 4 bits for nearly
/// all of them. Each of the others has a patch, which mends its upper 4 bits.
struct ExponentWindow {
  static constexpr int kMostPatches = 4;
  /// A band with more patches keeps those bits of all its weights elsewhere, in a record of this size.
  static constexpr int kOverflowBytes = kBandRows * kSlabColumns / 2;

  u32 largest;
  u32 sum;
  u32 count;

  MEGALOOM_PORTABLE void add(u32 exponent) {
    largest = exponent > largest ? exponent : largest;
    sum += exponent;
    count += exponent > 0 ? 1 : 0;
  }
  /// One far outlier costs a patch, and does not take the window with it.
  [[nodiscard]] MEGALOOM_PORTABLE u32 base() const {
    const u32 usual = count > 0 ? sum / count + 6 : 0;
    const u32 top = largest < usual ? largest : usual;
    return top > 15 ? top - 15 : 0;
  }
};

}  // namespace megaloom::abi
