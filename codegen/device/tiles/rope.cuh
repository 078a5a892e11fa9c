#pragma once

// A task rotates one head of one token.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

template <class Config>
struct Rope {
  enum Operands : unsigned char { kOutput, kInput, kPositions, kFrequencies };
  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kRotated = Config::kRotated;

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int token = consumer.token();
    const auto position = static_cast<float>(consumer.index(kPositions, token));
    for (int dim = 2 * thread_index(); dim < kRotated / 2; dim += 2 * kConsumers) {
      const Words<2> frequencies = load_constant<2>(consumer.row(kFrequencies) + 4 * dim);
      const int offset = 2 * (consumer.at(1) * kDim + dim);
      Words<1> halves[2];
      consumer.receive(kInput, consumer.row(kInput, token) + offset, halves, [](int half) { return half * kRotated; });
      float low[2];
      float high[2];
      MEGALOOM_UNROLL
      for (int i = 0; i < 2; ++i) {
        float sine = 0;
        float cosine = 0;
        sine_cosine(as_float(frequencies.word[i]) * position, sine, cosine);
        low[i] = (bf16_at(halves[0], i) * cosine - bf16_at(halves[1], i) * sine) * Config::kScale;
        high[i] = (bf16_at(halves[1], i) * cosine + bf16_at(halves[0], i) * sine) * Config::kScale;
      }
      store_relaxed<1>(consumer.row(kOutput, token) + offset, {pack_bf16(low[0], low[1])});
      store_relaxed<1>(consumer.row(kOutput, token) + offset + kRotated, {pack_bf16(high[0], high[1])});
    }
    for (int dim = kRotated + 2 * thread_index(); dim < kDim; dim += 2 * kConsumers) {
      const int offset = 2 * (consumer.at(1) * kDim + dim);
      store_relaxed(consumer.row(kOutput, token) + offset,
                    consumer.receive<1>(kInput, consumer.row(kInput, token) + offset));
    }
  }
};

}  // namespace megaloom::device
