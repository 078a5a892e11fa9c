#pragma once

// A task stores one block of a token's row. Teams of warps take the short rows of several tokens side by side.

#include "codegen/device/tiles/parts/formula.cuh"

namespace megaloom::device {

template <class Config>
struct Elementwise {
  enum Operands : unsigned char { kOutput };
  using Values = typename Config::Values;

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    constexpr int kThreads = kConsumers / Config::kTeams;
    const int token = consumer.template team_token<Config::kTeams>();
    const int first = consumer.at(1) * Config::kBlock + 8 * (thread_index() % kThreads);
    const int end = token < 0 ? 0 : least((consumer.at(1) + 1) * Config::kBlock, Values::kWidth);
    MEGALOOM_NO_UNROLL
    for (int column = first; column < end; column += 8 * kThreads) {
      float values[8] = {};
      Formula<Values>(consumer, token, column, true).evaluate(consumer, values, column > first);
      store_vector<Config::kFloatOutput>(consumer.row(kOutput, token), column, values);
    }
  }
};

}  // namespace megaloom::device
