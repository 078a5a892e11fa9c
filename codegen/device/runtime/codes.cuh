#pragma once

// Where the bits of narrow weights lie. A lane needs 8 weights of a row in every 32 columns, as four pairs of bfloat16.
// That is a unit, of one to three words. The first pair of each word is already where bfloat16 has those bits, and the
// others fill the gaps so that few shifts bring them there.

#include "codegen/device/runtime/math.cuh"
#include "manifest/weight_format.h"

namespace megaloom::device {

/// The same bits in both halves of a word.
MEGALOOM_DEVICE constexpr u32 both(u32 half) { return half * 0x10001; }
/// Two bfloat16 of a constant that is exact in them.
MEGALOOM_DEVICE u32 twice(float value) { return both(as_bits(value) >> 16); }

/// A bfloat16 with the fields of an E4M3 is too small by the square of this.
constexpr float kFp8Gain = 0x1p60F;

/// Those fields of two of the eight bytes of two words.
MEGALOOM_DEVICE u32 fp8_fields(u32 first, u32 second, int low, int high) {
  return pick_bytes(first, second, low * 0x11 + high * 0x1100 + 0x8080) << 4 & both(0x87F0);
}

/// Pair `pair` of a unit, with each code's fields in their places. A bfloat16's last byte counts in equal steps, so
/// INT4's odd pairs are left 16 times too large.
template <Element kElement>
MEGALOOM_DEVICE u32 take_pair(const u32* unit, int pair) {
  if constexpr (kElement == Element::kInt4) return unit[0] >> pair / 2 * 8 & both(pair % 2 == 0 ? 0xF : 0xF0);
  if constexpr (kElement == Element::kFp8) {
    const u32 word = unit[pair / 2];
    return pair % 2 == 0 ? word & both(0x87F0) : ((word >> 4 | word << 28) & both(0x8780)) | (word << 4 & both(0x70));
  }
  if constexpr (kElement == Element::kLossless) {
    if (pair < 3) return unit[pair] & both(0x87FF);
    return (unit[0] >> 11 & both(0xF)) | (unit[1] >> 7 & both(0xF0)) | (unit[2] >> 3 & both(0x700)) |
           (unit[2] << 1 & both(0x8000));
  }
  if (pair < 3) return unit[0] << 3 * pair & both(0x81C0);
  return (unit[0] << 1 & both(0x8000)) | (unit[0] >> 5 & both(0x100)) | (unit[0] >> 4 & both(0xC0));
}

/// The reverse, for two codes in the halves of a word: what they add to word `word` of the unit.
MEGALOOM_DEVICE u32 place_pair(Element element, u32 codes, int pair, int word) {
  if (element == Element::kInt4) return codes << 4 * pair;
  if (element == Element::kFp8) {
    const u32 fields = (codes & both(0x80)) << 8 | (codes & both(0x7F)) << 4;
    const u32 turned = fields & both(0x8780);
    if (word != pair / 2) return 0;
    return pair % 2 == 0 ? fields : turned << 4 | turned >> 28 | (fields & both(0x70)) >> 4;
  }
  if (element == Element::kLossless) {
    if (pair < 3) return word == pair ? codes : 0;
    if (word < 2) return (codes >> 4 * word & both(0xF)) << 11;
    return (codes & both(0x700)) << 3 | (codes & both(0x8000)) >> 1;
  }
  const u32 fields = (codes & both(8)) << 12 | (codes & both(7)) << 6;
  if (pair < 3) return fields >> 3 * pair;
  return (fields & both(0x8000)) >> 1 | (fields & both(0x100)) << 5 | (fields & both(0xC0)) << 4;
}

/// A lossless band's 64 bits: the base, and then four patches or the address of its overflow record. That record has,
/// for each chunk and lane, a word for both units with the upper bits of their weights, laid out as INT4's codes are.
struct Patches {
  static constexpr int kBits = 14;
  static constexpr u32 kOverflows = 1 << 4;  ///< a patch that mends nothing

  static MEGALOOM_DEVICE u32 patch(u32 lane, u32 unit, u32 nibble, u32 upper_bits) {
    return upper_bits | nibble << 4 | unit << 7 | lane << 9;
  }
  static MEGALOOM_DEVICE u64 overflow(u64 record) {
    return record / ExponentWindow::kOverflowBytes << kBits | kOverflows;
  }

  /// What a lane's two units of a chunk need.
  static MEGALOOM_DEVICE Words<2> upper_bits(u64 band, u32 chunk, u32 lane) {
    u64 patches = band >> 8;
    if (patches % (1 << kBits) == kOverflows)
      return reinterpret_cast<const Words<2>*>((patches >> kBits) * ExponentWindow::kOverflowBytes)[32 * chunk + lane];
    u64 found = 0;
    MEGALOOM_NO_UNROLL
    for (; patches != 0; patches >>= kBits) {
      const auto one = static_cast<u32>(patches % (1 << kBits));
      if (one >> 8 == 2 * lane + chunk) found |= u64{one % 16} << (one >> 2 & 60);
    }
    return {static_cast<u32>(found), static_cast<u32>(found >> 32)};
  }
};

}  // namespace megaloom::device
