#pragma once

// A task adds up the splits of one block of a token's product, in order, and the residual.

#include "codegen/device/consumer.cuh"

namespace megaloom::device {

template <class Config>
struct SplitSum {
  enum Operands : unsigned char { kOutput, kParts, kResidual };
  static constexpr int kWidth = round_up(Config::kWidth, 8);
  static constexpr int kPieces = Config::kBlock / (4 * kConsumers);

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int first = consumer.at(1) * Config::kBlock + 4 * thread_index();
    const auto* parts = reinterpret_cast<const float*>(consumer.row(kParts, consumer.token()));
    // Nothing is stored until all is read, so that the loads travel together.
    float sums[kPieces][4] = {};
    MEGALOOM_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const int column = least(first + piece * 4 * kConsumers, kWidth - 4);
      MEGALOOM_UNROLL
      for (int split = 0; split < Config::kSplits; ++split) {
        const Words<4> part = *reinterpret_cast<const Words<4>*>(parts + split * kWidth + column);
        MEGALOOM_UNROLL
        for (int i = 0; i < 4; ++i) sums[piece][i] += as_float(part.word[i]);
      }
      if constexpr (Config::kResidual) {
        const Words<2> residual =
            *reinterpret_cast<const Words<2>*>(consumer.row(kResidual, consumer.token()) + 2 * column);
        MEGALOOM_UNROLL
        for (int i = 0; i < 4; ++i) sums[piece][i] += bf16_at(residual, i);
      }
    }
    MEGALOOM_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const int column = first + piece * 4 * kConsumers;
      if (column >= kWidth) return;
      store_relaxed<2>(consumer.row(kOutput, consumer.token()) + 2 * column,
                       {pack_bf16(sums[piece][0], sums[piece][1]), pack_bf16(sums[piece][2], sums[piece][3])});
    }
  }
};

}  // namespace megaloom::device
