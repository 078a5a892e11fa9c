#pragma once

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/functions.cuh"

namespace megaloom::device {

/// Single elements of a formula's operands, of any type.
template <class Config>
struct Elements {
  static MEGALOOM_DEVICE constexpr bool is_in(int set, int operand) { return (set >> operand & 1) != 0; }

  /// Whether another task computes it. A loop that never polls would still have its instructions fetched.
  static MEGALOOM_DEVICE constexpr bool is_awaited(int operand) { return !is_in(Config::kGiven, operand); }

  /// Of the word that holds one. Padding has a negative index, and keeps it.
  static MEGALOOM_DEVICE int offset(int operand, int index) {
    return index < 0 ? -1 : (is_in(Config::kFloats | Config::kIntegers, operand) ? index : index / 2) * 4;
  }

  static MEGALOOM_DEVICE float value(const Consumer& consumer, int operand, int token, int index, u32 word) {
    constexpr u32 kExact = 1 << 24;
    if (is_in(Config::kFloats, operand)) return as_float(word);
    if (!is_in(Config::kIntegers, operand)) return index % 2 == 0 ? low_bf16(word) : high_bf16(word);
    if (word + kExact > 2 * kExact) [[unlikely]]
      report_bad_row(*consumer.launch().alarms, Alarms::kIndex, token, static_cast<int>(word));
    return static_cast<float>(static_cast<int>(word));
  }

  /// In its sequence, where some operand is a table with a row for each. One past the tables is reported.
  static MEGALOOM_DEVICE int position(const Consumer& consumer, int token) {
    if constexpr (Config::kPositions == 0) return 0;
    const int own = token % consumer.sequence_tokens();
    if (own < Config::kPositions) return own;
    report_bad_row(*consumer.launch().alarms, Alarms::kIndex, token, own);
    return 0;
  }
};

/// Eight values of a formula's row, from a column that is a multiple of 8. Making one requests all of its operands.
template <class Config>
class Formula {
 public:
  /// Without `wanted`, it reads nothing.
  MEGALOOM_DEVICE Formula(const Consumer& consumer, int token, int column, bool wanted)
      : token_(token),
        position_(Operands::position(consumer, wanted ? token : 0)),
        column_(wanted ? column : Config::kWidth) {
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Config::kOperands; ++operand) {
      const auto offset_of = [&](int i) { return offset(operand, i); };
      if (operand == Config::kOwnResult) continue;
      if (keeps_vectors(operand)) {
        Consumer::request(row(consumer, operand), vectors_[operand], offset_of);
      } else {
        Consumer::request(row(consumer, operand), words_[operand], offset_of);
      }
    }
  }
  /// Of the task's own token.
  MEGALOOM_DEVICE Formula(const Consumer& consumer, int column, bool wanted = true)
      : Formula(consumer, consumer.token(), column, wanted) {}

  /// An epilogue finds its operator's own results in `values`. Past the row's end it leaves zeros.
  MEGALOOM_DEVICE void evaluate(Consumer& consumer, float (&values)[8], bool under_way) {
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Config::kOperands; ++operand) {
      const auto offset_of = [&](int i) { return offset(operand, i); };
      if (!Operands::is_awaited(operand)) continue;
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
        given[operand] = operand == Config::kOwnResult ? values[i] : element(consumer, operand, i);
      values[i] = column_ + i < Config::kWidth ? Config::apply(given) : 0;
    }
  }

  /// As bfloat16, for the tensor cores.
  MEGALOOM_DEVICE Words<4> packed(Consumer& consumer, bool under_way) {
    float values[8] = {};
    evaluate(consumer, values, under_way);
    return {pack_bf16(values[0], values[1]), pack_bf16(values[2], values[3]), pack_bf16(values[4], values[5]),
            pack_bf16(values[6], values[7])};
  }

 private:
  using Operands = Elements<Config>;
  static constexpr int kRoom = Config::kOperands > 0 ? Config::kOperands : 1;

  static MEGALOOM_DEVICE constexpr bool keeps_vectors(int operand) {
    return Operands::is_in(Config::kWholeVectors, operand);
  }
  static MEGALOOM_DEVICE constexpr bool is_uniform(int operand) { return Operands::is_in(Config::kUniform, operand); }

  [[nodiscard]] MEGALOOM_DEVICE const char* row(const Consumer& consumer, int operand) const {
    return consumer.row(Config::kFirstOperand + operand, token_);
  }

  [[nodiscard]] MEGALOOM_DEVICE int index(int operand, int i) const {
    const int source = Config::source(operand, column_ + i);
    return Config::kPositions == 0 || source < 0 ? source : source + position_ * Config::per_position(operand);
  }

  [[nodiscard]] MEGALOOM_DEVICE int offset(int operand, int i) const {
    const bool is_read = column_ + i < Config::kWidth && (i == 0 || !is_uniform(operand));
    return is_read ? Operands::offset(operand, index(operand, i)) : -1;
  }

  [[nodiscard]] MEGALOOM_DEVICE float element(const Consumer& consumer, int operand, int i) const {
    if (keeps_vectors(operand)) return bf16_at(vectors_[operand][0], i);
    const int own = is_uniform(operand) ? 0 : i;
    return Operands::value(consumer, operand, token_, index(operand, own), words_[operand][own].word[0]);
  }

  int token_;
  int position_;
  int column_;
  // An operand uses one of the two, and the compiler drops the other.
  Words<4> vectors_[kRoom][1] = {};
  Words<1> words_[kRoom][8] = {};
};

template <bool kAsFloat>
MEGALOOM_DEVICE void store_vector(char* row, int column, const float (&values)[8]) {
  Words<4> words[2];
  MEGALOOM_UNROLL
  for (int i = 0; i < (kAsFloat ? 8 : 4); ++i) {
    // A NaN that was only copied may have the poison's bits.
    const u32 bits = as_bits(values[i]) == kPoison ? kPoison - 1 : as_bits(values[i]);
    words[i / 4].word[i % 4] = kAsFloat ? bits : pack_bf16(values[2 * i % 8], values[(2 * i + 1) % 8]);
  }
  store_relaxed(row + (kAsFloat ? 4 : 2) * column, words[0]);
  if constexpr (kAsFloat) store_relaxed(row + 4 * column + 16, words[1]);
}

}  // namespace megaloom::device
