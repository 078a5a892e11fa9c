#pragma once

// A task normalizes one group of one token.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/norm.cuh"

namespace megaloom::device {

template <class Config>
struct RmsNorm {
  enum Operands : unsigned char { kOutput, kInput, kGain };

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int start = 2 * consumer.at(1) * Config::kWidth;
    const char* input = consumer.row(kInput, consumer.token()) + start;
    float squares = 0;
    for (int column = 8 * thread_index(); column < Config::kWidth; column += 8 * kConsumers) {
      squares += sum_of_squares(consumer.receive<4>(kInput, input + 2 * column));
    }
    const float scale = norm_scale(squares, Config::kWidth, Config::kEpsilon);
    for (int column = 8 * thread_index(); column < Config::kWidth; column += 8 * kConsumers) {
      const Words<4> gains = load_constant<4>(consumer.row(kGain) + 2 * column);
      store_relaxed(consumer.row(kOutput, consumer.token()) + start + 2 * column,
                    normalized(load_relaxed<4>(input + 2 * column), scale, gains));
    }
  }
};

}  // namespace megaloom::device
