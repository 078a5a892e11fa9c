#pragma once

#include "codegen/device/runtime/codes.cuh"
#include "codegen/device/runtime/fragments.cuh"

namespace megaloom::device {

/// One lane's share of 64 columns of a strip, in registers and still narrow. Plain weights must lie in shared
/// memory. A lane has two rows, one of each band.
template <class Config>
class Chunk {
 public:
  static constexpr bool kHasFactors = format_of<Config>().has_factors();
  static constexpr int kFactorColumns = format_of<Config>().factor_columns();

  /// Widened weights are too small by both of these powers of two. A tile makes up for the first in what it multiplies
  /// them by, and for the second in its sums. That saves an instruction a pair, and leaves all of them a wide range.
  static constexpr float kEarlyGain = format_of<Config>().element == Element::kFp8 ? kFp8Gain : 1;
  static constexpr float kLateGain = format_of<Config>().element == Element::kInt4 ? 0x1p7F : kEarlyGain;

  Chunk() = default;

  /// Chunk `index` from the start of a slab on. Past its first `present` fragments, a strip has ended and gives zeros.
  MEGALOOM_DEVICE Chunk(const char* slabs, u32 index, u32 lane, int present) : half_(index % 2), lane_(lane) {
    const char* slab = slabs + index / 2 * kSlabBytes;
    const char* codes = kElement == Element::kBf16 ? slabs + index * kChunkBytes : slab + half_ * kChunkBytes;
    MEGALOOM_UNROLL
    for (int i = 0; i < kUnitWords; ++i) {
      if ((kElement == Element::kBf16 ? i : 0) < present)
        codes_[i] = read(reinterpret_cast<const Words<4>*>(codes) + 32 * i, lane);
    }
    if (present <= 0) return;
    if constexpr (kElement == Element::kLossless) patches_ = *reinterpret_cast<const Words<4>*>(slab + kCodeBytes);
    MEGALOOM_UNROLL
    for (int i = 0; kHasFactors && i < kFactors; ++i) {
      const u32 group = half_ * kChunkColumns / kFactorColumns + i;
      factors_[i] = reinterpret_cast<const Words<2>*>(slab + kCodeBytes)[kHasRowFactors ? 8 * group + lane / 4 : group];
    }
    if constexpr (kIsFp4)
      small_scales_ = reinterpret_cast<const Words<kSmallWords>*>(slab + kSmallScalesAt)[8 * half_ + lane / 4];
  }

  /// Exact, and without the factors. Those belong on the accumulators, where they cost least and round nothing.
  MEGALOOM_DEVICE void widen(Fragments& fragments) const {
    MEGALOOM_UNROLL
    for (int fragment = 0; fragment < kChunkFragments; ++fragment) {
      MEGALOOM_UNROLL
      for (int word = 0; word < 4; ++word) fragments[fragment].word[word] = pair_at(fragment, word);
    }
    if constexpr (kElement == Element::kLossless) {
      const u32* bands = patches_.word;
      if (((bands[0] | bands[2]) >> 8 | bands[1] | bands[3]) != 0) [[unlikely]]
        mend(fragments);
    }
  }

  [[nodiscard]] MEGALOOM_DEVICE float factor(int fragment, int band) const {
    const u32 word = factor_word(fragment, band);
    return as_float(kElement == Element::kInt4 ? word & ~0xFFU : word);
  }

  /// For a tile with no accumulators to spare: each weight times its factor and the early gain, in bfloat16.
  MEGALOOM_DEVICE void widen_whole(Fragments& fragments) const {
    widen(fragments);
    MEGALOOM_UNROLL
    for (int i = 0; kHasFactors && i < 4 * kChunkFragments; ++i) {
      u32& pair = fragments[i / 4].word[i % 4];
      const float whole = factor(i / 4, i % 2) * kEarlyGain;
      pair = multiply_pairs(pair, pack_bf16(whole, whole));
    }
  }

 private:
  static constexpr Element kElement = format_of<Config>().element;
  static constexpr bool kIsFp4 = format_of<Config>().is_fp4();
  static constexpr bool kHasRowFactors = format_of<Config>().factor_rows() == 1;
  static constexpr int kUnitWords = format_of<Config>().bits() / 4;
  static constexpr int kCodeBytes = format_of<Config>().code_bytes();
  static constexpr int kChunkBytes = kCodeBytes / 2;
  static constexpr int kSmallScalesAt = kCodeBytes + format_of<Config>().factor_bytes();
  static constexpr int kSlabBytes = format_of<Config>().slab_bytes();
  static constexpr int kFactors = ceil_div(kChunkColumns, kFactorColumns);
  static constexpr int kSmallWords = kElement == Element::kNvfp4 ? 2 : 1;

  static MEGALOOM_DEVICE Words<4> read(const Words<4>* vectors, u32 lane) {
    if constexpr (kElement == Element::kBf16) return load_matrices(lane, [=](u32 row) { return vectors + row; });
    return vectors[lane];
  }

  [[nodiscard]] MEGALOOM_DEVICE u32 factor_word(int fragment, int band) const {
    return factors_[fragment * kFragment / kFactorColumns].word[band];
  }

  /// Word `word` of a fragment has the row of band word % 2.
  [[nodiscard]] MEGALOOM_DEVICE u32 pair_at(int fragment, int word) const {
    if constexpr (kElement == Element::kBf16) return codes_[fragment].word[word];
    const int band = word % 2;
    u32 unit[kUnitWords];
    MEGALOOM_UNROLL
    for (int i = 0; i < kUnitWords; ++i) unit[i] = codes_[i].word[fragment / 2 * 2 + band];
    const u32 fields = take_pair<kElement>(unit, fragment % 2 * 2 + word / 2);
    if constexpr (kElement == Element::kLossless) return fields + (patches_.word[2 * band] & 0xFF) * both(0x80);
    if constexpr (kElement == Element::kFp8) return fields;
    if constexpr (kElement == Element::kInt4) {
      // 0xBF80 | n is -1 - n / 128.
      const u32 zero =
          multiply_add_pairs(pick_bytes(factor_word(fragment, band), 0xBF, 0x4040) | both(0x80), twice(1), twice(1));
      return multiply_add_pairs(fields, twice(word < 2 ? 0x1p126F : 0x1p122F), zero);
    }
    return multiply_pairs(multiply_pairs(fields, twice(0x1p126F)), small_scale(fragment, band));
  }

  /// Twice, as bfloat16. Its product with an E2M1 has at most 6 significant bits.
  [[nodiscard]] MEGALOOM_DEVICE u32 small_scale(int fragment, int band) const {
    if constexpr (kElement == Element::kNvfp4)
      return multiply_pairs(fp8_fields(small_scales_.word[band], 0, fragment, fragment), twice(kFp8Gain * kFp8Gain));
    return (small_scales_.word[0] >> 8 * (2 * band + fragment / 2) & 0xFF) * both(0x80);
  }

  MEGALOOM_DEVICE void mend(Fragments& fragments) const {
    MEGALOOM_UNROLL
    for (int band = 0; band < 2; ++band) {
      const Words<2> upper =
          Patches::upper_bits(patches_.word[2 * band] | u64{patches_.word[2 * band + 1]} << 32, half_, lane_);
      MEGALOOM_UNROLL
      for (int pair = 0; pair < 8; ++pair)
        fragments[pair / 2].word[pair % 2 * 2 + band] ^= (upper.word[pair / 4] >> pair % 4 * 4 & both(0xF)) << 11;
    }
  }

  u32 half_ = 0;
  u32 lane_ = 0;
  Words<4> codes_[kUnitWords] = {};  ///< word 2 x unit + band of vector i is word i of that unit
  Words<4> patches_ = {};
  Words<2> factors_[kFactors] = {};
  Words<kSmallWords> small_scales_ = {};
};

}  // namespace megaloom::device
