#pragma once

// The one layout of matrices: strips of 16 rows, each a run of 16 x 16 fragments in which a lane's 16 bytes are its
// A operand of mma.m16n8k16. A strip is contiguous, so any part of it is one bulk copy.

#include "codegen/device/tiles/parts/functions.cuh"

namespace megaloom::device {

constexpr int kFragment = 16;
constexpr int kFragmentBytes = 2 * kFragment * kFragment;

/// The sizes of a product's packed weight. A gated strip holds 8 rows of the gate, then the same 8 of the other half.
template <class Config>
struct Strips {
  static constexpr int kInputs = round_up(Config::kInputs, 8);
  static constexpr int kOutputs = round_up(Config::kOutputs, 8);
  static constexpr int kStripOutputs = Config::kGated ? kFragment / 2 : kFragment;
  static constexpr int kCount = ceil_div(kOutputs, kStripOutputs);
  static constexpr int kFragments = ceil_div(kInputs, kFragment);  ///< of one strip
  static constexpr int kBytes = kFragments * kFragmentBytes;

  /// The padding of a row stays zero, whatever the activation makes of that.
  static MEGALOOM_DEVICE float activate(float sum, int output) {
    if constexpr (Config::kOutputs == kOutputs) return Config::apply(&sum);
    return output < Config::kOutputs ? Config::apply(&sum) : 0;
  }
};

/// Where an element lies, counted in elements.
MEGALOOM_DEVICE u64 fragment_offset(u32 row, u32 column, int columns) {
  const u64 fragment = static_cast<u64>(row / kFragment) * ceil_div(columns, kFragment) + column / kFragment;
  const u32 lane = row % 8 * 4 + column % 8 / 2;
  const u32 word = row % 16 / 8 + column % 16 / 8 * 2;
  return fragment * kFragment * kFragment + (lane * 8 + word * 2 + column % 2);
}

}  // namespace megaloom::device
