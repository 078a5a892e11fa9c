#pragma once

#include "codegen/device/tiles/parts/formula.cuh"
#include "codegen/device/tiles/parts/softmax.cuh"

namespace megaloom::device {

/// What becomes of one head's scores before the softmax: masks, biases and caps. What depends only on the key is staged
/// in shared memory with the keys. A lane reads the rest itself, for its 2 queries and 4 keys of a block.
template <class Config, int kKeys>
class ScoreFormula {
 public:
  static constexpr int kRoom = Config::kOperands;
  using Staged = float[kRoom][kKeys];

  explicit MEGALOOM_DEVICE ScoreFormula(int head) : head_(head) {}

  MEGALOOM_DEVICE void request_keys(const Consumer& consumer, int first, int end) {
    key_ = thread_index() < least(end - first, kKeys) ? first + thread_index() : -1;
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Config::kOperands; ++operand) {
      if (is_of_keys(operand))
        Consumer::request(row(consumer, operand, key_), of_key_[operand], [&](int) { return key_offset(operand); });
    }
  }

  MEGALOOM_DEVICE void stage_keys(Consumer& consumer, Staged& staged) {
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Config::kOperands; ++operand) {
      if (!is_of_keys(operand)) continue;
      if (Operands::is_awaited(operand)) {
        consumer.collect(
            Config::kFirstOperand + operand, row(consumer, operand, key_), of_key_[operand],
            [&](int) { return key_offset(operand); }, true);
      }
      const float value =
          Operands::value(consumer, operand, key_, Config::source(operand, head_), of_key_[operand][0].word[0]);
      if (thread_index() < kKeys) staged[operand][thread_index()] = value;
    }
  }

  /// `key_of(i)` is the token of the lane's i-th key, or negative if this query does not see it.
  template <class KeyOf>
  MEGALOOM_DEVICE void read_pairs(Consumer& consumer, int half, int query, KeyOf key_of) {
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Config::kOperands; ++operand) {
      if (operand == Config::kOwnResult || is_of_keys(operand)) continue;
      int indices[4];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        indices[i] = key_of(i) < 0 ? -1
                                   : Config::source(operand, head_) +
                                         Operands::position(consumer, query) * Config::per_position(operand) +
                                         Operands::position(consumer, key_of(i)) * Config::per_key(operand);
      }
      Words<1> words[4];
      consumer.receive(
          Config::kFirstOperand + operand, row(consumer, operand, query), words,
          [&](int i) { return Operands::offset(operand, indices[i]); }, true);
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i)
        of_pair_[operand][half][i] = Operands::value(consumer, operand, query, indices[i], words[i].word[0]);
    }
  }

  /// Both scores are in base 2. However low, a finite one stays above kNoScore, so a row of equal ones is uniform.
  [[nodiscard]] MEGALOOM_DEVICE float apply(const Staged& staged, int place, int half, int i, float score) const {
    float given[kRoom];
    MEGALOOM_UNROLL
    for (int operand = 0; operand < Config::kOperands; ++operand) {
      given[operand] = operand == Config::kOwnResult
                           ? score * (1 / kLog2E)
                           : (is_of_keys(operand) ? staged[operand][place] : of_pair_[operand][half][i]);
    }
    const float result = Config::apply(given);
    return result == as_float(0xFF800000) ? 2 * kNoScore : functions::maximum(result * kLog2E, kNoScore / 2);
  }

 private:
  using Operands = Elements<Config>;

  static MEGALOOM_DEVICE constexpr bool is_of_keys(int operand) { return Operands::is_in(Config::kOfKeys, operand); }
  static MEGALOOM_DEVICE const char* row(const Consumer& consumer, int operand, int token) {
    return consumer.row(Config::kFirstOperand + operand, token < 0 ? 0 : token);
  }
  [[nodiscard]] MEGALOOM_DEVICE int key_offset(int operand) const {
    return key_ < 0 ? -1 : Operands::offset(operand, Config::source(operand, head_));
  }

  int head_;
  int key_ = -1;
  Words<1> of_key_[kRoom][1] = {};
  float of_pair_[kRoom][2][4] = {};
};

}  // namespace megaloom::device
