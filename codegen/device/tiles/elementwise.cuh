#pragma once

#include "codegen/device/consumer.cuh"

namespace megaloom::device {

template <class Config>
struct Elementwise {
  enum Operands : unsigned char { kOutput, kLeft, kRight };
  static_assert(Config::kBlock == 8 * kConsumers);

  static MEGALOOM_DEVICE float apply(float left, float right) {
    return Config::kGate ? silu(left) * right : left + right;
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int token = consumer.token();
    const int column = consumer.at(1) * Config::kBlock + 8 * thread_index();
    if (column >= Config::kWidth) return;
    const Words<4> right = consumer.receive<4>(kRight, consumer.row(kRight, token) + 2 * column);
    Words<4> values = consumer.receive<4>(kLeft, consumer.row(kLeft, token) + 2 * column);
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; i += 2) {
      values.word[i / 2] =
          pack_bf16(apply(bf16_at(values, i), bf16_at(right, i)), apply(bf16_at(values, i + 1), bf16_at(right, i + 1)));
    }
    store_relaxed(consumer.row(kOutput, token) + 2 * column, values);
  }
};

}  // namespace megaloom::device
