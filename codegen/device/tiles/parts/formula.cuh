#pragma once

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/functions.cuh"

namespace megaloom::device {

/// Eight values of a formula's row, from a column that is a multiple of 8. Making one requests all of its operands.
template <class Config>
class Formula {
 public:
  /// Without `wanted`, it reads nothing.
  MEGALOOM_DEVICE Formula(const Consumer& consumer, int column, bool wanted = true)
      : column_(wanted ? column : Config::kWidth) {
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Config::kOperands; ++operand) {
      if (operand == Config::kOwnResult) continue;
      if (keeps_vectors(operand)) {
        Consumer::request(row(consumer, operand), vectors_[operand], [&](int i) { return offset(operand, i); });
      } else {
        Consumer::request(row(consumer, operand), words_[operand], [&](int i) { return offset(operand, i); });
      }
    }
  }

  /// An epilogue finds its operator's own results in `values`. Past the row's end it leaves zeros.
  MEGALOOM_DEVICE void evaluate(Consumer& consumer, float (&values)[8], bool under_way) {
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Config::kOperands; ++operand) {
      const auto offset_of = [&](int i) { return offset(operand, i); };
      if (operand == Config::kOwnResult) continue;
      if (keeps_vectors(operand)) {
        consumer.collect(Config::kFirstOperand + operand, row(consumer, operand), vectors_[operand], offset_of,
                         under_way);
      } else {
        consumer.collect(Config::kFirstOperand + operand, row(consumer, operand), words_[operand], offset_of,
                         under_way);
      }
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) {
      float given[kRoom] = {};
      MEGALOOM_UNROLL
      for (int operand = 0; operand < Config::kOperands; ++operand)
        given[operand] = operand == Config::kOwnResult ? values[i] : element(operand, i);
      values[i] = column_ + i < Config::kWidth ? Config::apply(given) : 0;
    }
  }

 private:
  static constexpr int kRoom = Config::kOperands > 0 ? Config::kOperands : 1;

  static MEGALOOM_DEVICE constexpr bool keeps_vectors(int operand) {
    return (Config::kWholeVectors >> operand & 1) != 0;
  }
  static MEGALOOM_DEVICE const char* row(const Consumer& consumer, int operand) {
    return consumer.row(Config::kFirstOperand + operand, consumer.token());
  }

  /// Of the word that holds an element.
  [[nodiscard]] MEGALOOM_DEVICE int offset(int operand, int i) const {
    const int source = column_ + i < Config::kWidth ? Config::source(operand, column_ + i) : -1;
    return source < 0 ? -1 : source / 2 * 4;
  }

  [[nodiscard]] MEGALOOM_DEVICE float element(int operand, int i) const {
    if (keeps_vectors(operand)) return bf16_at(vectors_[operand][0], i);
    const u32 pair = words_[operand][i].word[0];
    return Config::source(operand, column_ + i) % 2 == 0 ? low_bf16(pair) : high_bf16(pair);
  }

  int column_;
  // An operand uses one of the two, and the compiler drops the other.
  Words<4> vectors_[kRoom][1] = {};
  Words<1> words_[kRoom][8] = {};
};

template <bool kAsFloat>
MEGALOOM_DEVICE void store_vector(char* row, int column, const float (&values)[8]) {
  Words<4> words[2];
  MEGALOOM_UNROLL
  for (int i = 0; i < (kAsFloat ? 8 : 4); ++i)
    words[i / 4].word[i % 4] = kAsFloat ? as_bits(values[i]) : pack_bf16(values[2 * i % 8], values[(2 * i + 1) % 8]);
  store_relaxed(row + (kAsFloat ? 4 : 2) * column, words[0]);
  if constexpr (kAsFloat) store_relaxed(row + 4 * column + 16, words[1]);
}

}  // namespace megaloom::device
