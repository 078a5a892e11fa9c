#pragma once

#include "codegen/device/runtime/shared.cuh"

namespace megaloom::device {

MEGALOOM_DEVICE float sum_of_squares(const Words<4>& values) {
  float squares = 0;
  MEGALOOM_UNROLL
  for (int i = 0; i < 8; ++i) squares += bf16_at(values, i) * bf16_at(values, i);
  return squares;
}

/// One over the root mean square of a row, from every thread of its team's share of the squares. Uses the tile's
/// scratch.
template <int kTeams = 1>
MEGALOOM_DEVICE float norm_scale(float squares, int width, float epsilon) {
  auto& of_warp = scratch<float[kConsumerWarps]>();
  squares = lane_sum(squares);
  if (thread_index() % 32 == 0) of_warp[thread_index() / 32] = squares;
  sync_consumers();
  float total = 0;
  constexpr int kWarps = kConsumerWarps / kTeams;
  for (int warp = 0; warp < kWarps; ++warp)
    total += of_warp[kTeams == 1 ? warp : thread_index() / 32 / kWarps * kWarps + warp];
  return reciprocal_root(total * (1.0F / static_cast<float>(width)) + epsilon);
}

template <class Config, int kWords>
MEGALOOM_DEVICE float gain_at(const Words<kWords>& gains, int index) {
  return Config::kAddsOne ? 1 + bf16_at(gains, index) : bf16_at(gains, index);
}

template <class Config>
MEGALOOM_DEVICE Words<4> normalized(Words<4> values, float scale, const Words<4>& gains) {
  MEGALOOM_UNROLL
  for (int i = 0; i < 8; i += 2) {
    values.word[i / 2] = pack_bf16(bf16_at(values, i) * scale * gain_at<Config>(gains, i),
                                   bf16_at(values, i + 1) * scale * gain_at<Config>(gains, i + 1));
  }
  return values;
}

}  // namespace megaloom::device
