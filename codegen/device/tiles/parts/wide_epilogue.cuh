#pragma once

// Stores the accumulators of 8 strips, for the tokens that FeedRows lists. A warp has two of their 16 bands, and a
// thread output lane / 4 of each, for two of every 8 tokens. They are transposed through two of the feed's stages, so
// that tokens' rows leave in whole lines, and from a short loop: unrolled over the accumulators, an epilogue spends
// microseconds on missing the instruction cache.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/chunk.cuh"

namespace megaloom::device {

template <class Config, bool kByBand, int kOutput, int kBias, int kResidual>
struct WideEpilogue {
  using Weight = Strips<Config>;

  static MEGALOOM_DEVICE u32 band_of(u32 warp, u32 half) {
    return kByBand ? warp % 4 * 4 + 2 * half + warp / 4 : 2 * warp + half;
  }
  static MEGALOOM_DEVICE int weight_row(int first_strip, int half) {
    const int thread = thread_index();
    return first_strip * kFragment + 8 * static_cast<int>(band_of(thread / 32, half)) + thread % 32 / 4;
  }

  template <int kSums>
  MEGALOOM_DEVICE void store(int first_strip, float (&sums)[kSums], const int (&stages)[2]) const {
    const int thread = thread_index();
    MEGALOOM_UNROLL
    for (float& sum : sums) sum *= Chunk<Config>::kLateGain;
    if (Config::kBias && split == 0 && (!Config::kGrouped || Weight::adds_group_bias(consumer.rank()))) {
      const auto* bias = reinterpret_cast<const unsigned short*>(consumer.row(kBias)) +
                         (Config::kGrouped ? consumer.block().group * Weight::kCount * kFragment : 0);
      const auto bias_of = [&](int row) { return row < end_strip * kFragment ? low_bf16(bias[row]) : 0; };
      const float biases[2] = {bias_of(weight_row(first_strip, 0)), bias_of(weight_row(first_strip, 1))};
      MEGALOOM_UNROLL
      for (int i = 0; i < kSums; ++i) sums[i] += biases[i % 4 / 2];
    }
    if constexpr (Config::kFloatOutput) {
      store_floats(first_strip, sums);
    } else {
      // A token has a piece for each band.
      const auto piece_at = [&](u32 token, u32 piece) {
        return reinterpret_cast<Words<4>*>(FeedRows::stages() + (piece < 8 ? stages[0] : stages[1]) * kStageBytes +
                                           swizzled(token, piece % 8));
      };
      sync_consumers();
      MEGALOOM_UNROLL
      for (int i = 0; i < kSums; i += 8) {
        store_transposed(
            thread % 32,
            [&](u32 row) { return piece_at(row / 16 * 8 + row % 8, band_of(thread / 32, row / 8 % 2)) + 16 * i; },
            {pack_bf16(sums[i], sums[i + 1]), pack_bf16(sums[i + 2], sums[i + 3]), pack_bf16(sums[i + 4], sums[i + 5]),
             pack_bf16(sums[i + 6], sums[i + 7])});
      }
      sync_consumers();
      store_rows(first_strip, piece_at);
    }
  }

  template <class PieceAt>
  MEGALOOM_DEVICE void store_rows(int first_strip, PieceAt piece_at) const {
    constexpr int kLanes = Weight::kStripOutputs;  // of a token, with 8 outputs each
    constexpr int kStep = kConsumers / kLanes;
    constexpr int kAtOnce =
        Config::kActivates || Config::kGated ? 2 : (Config::kResidual ? least(Config::kTokens / kStep, 8) : 4);
    const int thread = thread_index();
    const int piece = thread % kLanes * (Config::kGated ? 2 : 1);
    const int column = first_strip * Weight::kStripOutputs + thread % kLanes * 8;
    if (first_strip + piece / 2 >= end_strip || column >= Weight::kOutputs) return;
    char* const output = consumer.row(kOutput) + 2 * (split * Weight::kOutputs + column);
    MEGALOOM_NO_UNROLL
    for (int first = thread / kLanes; first < tokens; first += kAtOnce * kStep) {
      Words<4> residuals[kAtOnce] = {};
      Words<4> values[kAtOnce];
      u32 rows[kAtOnce];
      MEGALOOM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int token = first + i * kStep;
        if constexpr (Config::kResidual)
          residuals[i] = load_relaxed<4>(consumer.row(kResidual) + 2 * column + row_of(token, kResidual));
        rows[i] = row_of(token, kOutput);
      }
      MEGALOOM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const int token = first + i * kStep;
        values[i] = *piece_at(token, piece);
        if constexpr (Config::kActivates || Config::kGated || Config::kResidual)
          values[i] = finish(values[i], *piece_at(token, piece + (Config::kGated ? 1 : 0)), residuals[i], column);
      }
      MEGALOOM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kStep < tokens) *reinterpret_cast<Words<4>*>(output + rows[i]) = values[i];
      }
    }
  }

  static MEGALOOM_DEVICE Words<4> finish(Words<4> sums, Words<4> others, Words<4> residuals, int column) {
    float values[8];
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) {
      values[i] = Weight::activate(bf16_at(sums, i), column + i, bf16_at(others, i));
      if constexpr (Config::kResidual) values[i] += bf16_at(residuals, i);
    }
    return {pack_bf16(values[0], values[1]), pack_bf16(values[2], values[3]), pack_bf16(values[4], values[5]),
            pack_bf16(values[6], values[7])};
  }

  template <int kSums>
  MEGALOOM_DEVICE void store_floats(int first_strip, const float (&sums)[kSums]) const {
    const int lane = thread_index() % 32;
    constexpr int kApart = kByBand ? 16 : 8;
    const int column = weight_row(first_strip, 0);
    const int end = least(end_strip * kFragment, Weight::kOutputs);
    char* const output = consumer.row(kOutput) + 4 * (split * Weight::kOutputs + column);
    MEGALOOM_UNROLL
    for (int i = 0; i < kSums / 2; ++i) {
      if (i % 8 == 0 && 4 * i >= tokens) break;
      const int token = i / 2 * 8 + lane % 4 * 2 + i % 2;
      auto* row = reinterpret_cast<float*>(output + row_of(token, kOutput));
      MEGALOOM_UNROLL
      for (int band = 0; band < 2; ++band) {
        if (token < tokens && column + kApart * band < end)
          row[kApart * band] = Weight::activate(sums[i / 2 * 4 + 2 * band + i % 2], column + kApart * band);
      }
    }
  }

  [[nodiscard]] MEGALOOM_DEVICE u32 row_of(int token, int operand) const {
    return FeedRows::get().members[token].offset(consumer.stride(operand), Config::kGrouped ? 2 * Weight::kOutputs : 0);
  }

  static constexpr int kStageBytes = Config::kTokens * FeedRows::kChunkBytes;

  const Consumer& consumer;
  int split;  ///< each has its own row of partial sums
  int tokens;
  int end_strip;
};

}  // namespace megaloom::device
