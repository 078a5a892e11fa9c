#pragma once

#include "codegen/device/tiles/parts/functions.cuh"
#include "manifest/weight_format.h"

namespace megaloom::device {

constexpr int kFragment = 16;
constexpr int kChunkFragments = 4;
constexpr int kChunkColumns = kChunkFragments * kFragment;

/// A lane's A operands for a chunk of a strip.
using Fragments = Words<4>[kChunkFragments];

template <class Config>
MEGALOOM_DEVICE constexpr WeightFormat format_of() {
  return {static_cast<Element>(Config::kElement), {Config::kScaleRows, Config::kScaleColumns}};
}

/// The sizes of a product's packed weight. A gated strip holds 8 rows of the gate, then the same 8 of the other half.
template <class Config>
struct Strips {
  static constexpr int kInputs = round_up(Config::kInputs, 8);
  static constexpr int kOutputs = round_up(Config::kOutputs, 8);
  static constexpr int kStripOutputs = Config::kGated ? kFragment / 2 : kFragment;
  static constexpr int kCount = ceil_div(kOutputs, kStripOutputs);
  static constexpr int kFragments = format_of<Config>().padded(kInputs) / kFragment;  ///< of one strip
  static constexpr int kBytes = format_of<Config>().strip_bytes(kInputs);

  /// The padding of a row stays zero, whatever the activation makes of that. A gate's also takes `up`.
  static MEGALOOM_DEVICE float activate(float sum, int output, float up = 0) {
    const float given[2] = {sum, up};
    if constexpr (Config::kOutputs == kOutputs) return Config::apply(given);
    return output < Config::kOutputs ? Config::apply(given) : 0;
  }

  /// Ranks add up their results of a group's second product, so only the first one adds its bias.
  static MEGALOOM_DEVICE bool adds_group_bias(int rank) { return Config::kGated || rank == 0; }
};

}  // namespace megaloom::device
