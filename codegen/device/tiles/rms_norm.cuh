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
    Words<4> gains[kRuns];
    Words<4> values[kRuns];
    float squares = 0;
    MEGALOOM_NO_UNROLL
    for (int turn = kTurns - 1; turn >= 0; --turn) {
      if (turn == 0) Consumer::request(consumer.row(kGain), gains, offsets(0));
      consumer.receive(kInput, input, values, offsets(turn));
      MEGALOOM_UNROLL
      for (const Words<4>& piece : values) squares += sum_of_squares(piece);
    }
    const float scale = norm_scale(squares, Config::kWidth, Config::kEpsilon);
    char* const output = consumer.row(kOutput, consumer.token()) + start;
    MEGALOOM_NO_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const auto offset_of = offsets(turn);
      if (turn > 0) Consumer::request(consumer.row(kGain), gains, offset_of);
      if (turn > 0) Consumer::request(input, values, offset_of);
      MEGALOOM_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        if (offset_of(run) >= 0)
          store_relaxed(output + offset_of(run), normalized<Config>(values[run], scale, gains[run]));
      }
    }
  }

  /// A thread takes 8 values of each run. The runs of one turn stay in registers, and most rows need no second.
  static constexpr int kRuns = least(ceil_div(Config::kWidth, 8 * kConsumers), 4);
  static constexpr int kTurns = ceil_div(Config::kWidth, 8 * kConsumers * kRuns);

  static MEGALOOM_DEVICE auto offsets(int turn) {
    return [first = 8 * (turn * kRuns * kConsumers + thread_index())](int run) {
      const int column = first + 8 * run * kConsumers;
      return column < Config::kWidth ? 2 * column : -1;
    };
  }
};

}  // namespace megaloom::device
