#pragma once

// A task stores one block of a token's row.

#include "codegen/device/tiles/parts/formula.cuh"

namespace megaloom::device {

template <class Config>
struct Elementwise {
  enum Operands : unsigned char { kOutput };
  using Values = typename Config::Values;

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int first = consumer.at(1) * Config::kBlock + 8 * thread_index();
    const int end = least((consumer.at(1) + 1) * Config::kBlock, Values::kWidth);
    MEGALOOM_NO_UNROLL
    for (int column = first; column < end; column += 8 * kConsumers) {
      float values[8] = {};
      Formula<Values>(consumer, column).evaluate(consumer, values, column > first);
      store_vector<Config::kFloatOutput>(consumer.row(kOutput, consumer.token()), column, values);
    }
  }
};

}  // namespace megaloom::device
