#pragma once

// A task normalizes one group of one token.

#include "codegen/device/consumer.cuh"

namespace megaloom::device {

template <class Config>
struct RmsNorm {
  enum Operands : unsigned char { kOutput, kInput, kGain };
  struct Scratch {
    float squares[kConsumerWarps];
  };

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int start = 2 * consumer.at(1) * Config::kWidth;
    const char* input = consumer.row(kInput, consumer.token()) + start;
    float squares = 0;
    for (int column = 8 * thread_index(); column < Config::kWidth; column += 8 * kConsumers) {
      const Words<4> values = consumer.receive<4>(kInput, input + 2 * column);
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; ++i) squares += bf16_at(values, i) * bf16_at(values, i);
    }
    squares = lane_sum(squares);
    if (thread_index() % 32 == 0) scratch<Scratch>().squares[thread_index() / 32] = squares;
    sync_consumers();

    float total = 0;
    for (const float part : scratch<Scratch>().squares) total += part;
    const float scale = reciprocal_root(total * (1.0F / Config::kWidth) + Config::kEpsilon);
    for (int column = 8 * thread_index(); column < Config::kWidth; column += 8 * kConsumers) {
      const Words<4> gains = load_constant<4>(consumer.row(kGain) + 2 * column);
      Words<4> values = load_relaxed<4>(input + 2 * column);
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; i += 2) {
        values.word[i / 2] = pack_bf16(bf16_at(values, i) * scale * bf16_at(gains, i),
                                       bf16_at(values, i + 1) * scale * bf16_at(gains, i + 1));
      }
      store_relaxed(consumer.row(kOutput, consumer.token()) + start + 2 * column, values);
    }
  }
};

}  // namespace megaloom::device
