#pragma once

// A task takes some columns of a block of tokens. In a turn, each thread has 8 columns of one token. For each sequence
// that reaches into the block, the threads reduce all its rows and then meet in shared memory.

#include "codegen/device/tiles/parts/formula.cuh"

namespace megaloom::device {

template <class Config>
class Pooling {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int first = consumer.at(1) * Config::kTokens;
    const int end = least(first + Config::kTokens, consumer.tokens());
    if constexpr (kKind == kToken) {
      copy_token(consumer, first, end);
    } else {
      const int length = consumer.sequence_tokens();
      MEGALOOM_NO_UNROLL
      for (int start = first / length * length; start < end && first < end; start += length)
        reduce(consumer, start, start < first ? first : start, least(start + length, end));
    }
  }

 private:
  enum Operands : unsigned char { kOutput };
  enum Kind : unsigned char { kSum, kMean, kMax, kMin, kCumsum, kToken };
  using Prologue = typename Config::Prologue;
  using Vector = float[8];

  static constexpr auto kKind = static_cast<Kind>(Config::kKind);
  static constexpr int kVectors = Config::kColumns / 8;
  static constexpr int kTurnTokens = kConsumers / kVectors;

  static MEGALOOM_DEVICE int own_token() { return thread_index() / kVectors; }
  static MEGALOOM_DEVICE int own_column(const Consumer& consumer) {
    return consumer.at(0) * Config::kColumns + 8 * (thread_index() % kVectors);
  }

  static MEGALOOM_DEVICE float nothing() {
    return kKind == kMax ? as_float(0xFF800000) : (kKind == kMin ? as_float(0x7F800000) : 0);
  }

  static MEGALOOM_DEVICE void add(Vector& total, const Vector& more) {
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) {
      total[i] = kKind == kMax   ? functions::maximum(total[i], more[i])
                 : kKind == kMin ? functions::minimum(total[i], more[i])
                                 : total[i] + more[i];
    }
  }

  static MEGALOOM_DEVICE void read(Consumer& consumer, int token, bool wanted, Vector& values, bool under_way) {
    Formula<Prologue>(consumer, token, own_column(consumer), wanted).evaluate(consumer, values, under_way);
  }

  static MEGALOOM_DEVICE void write(Consumer& consumer, int token, Vector& values) {
    const int column = own_column(consumer);
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) values[i] = column + i < Prologue::kWidth ? values[i] : 0;
    if (column < Prologue::kWidth) store_vector<Config::kFloatOutput>(consumer.row(kOutput, token), column, values);
  }

  /// Adds the vectors of a turn's first `count` tokens to `total`, in their order.
  static MEGALOOM_DEVICE void gather(const Vector& own, int count, Vector& total) {
    auto& memory = scratch<Vector[kTurnTokens][kVectors]>();
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) memory[own_token()][thread_index() % kVectors][i] = own[i];
    sync_consumers();
    MEGALOOM_NO_UNROLL
    for (int token = 0; token < count; ++token) add(total, memory[token][thread_index() % kVectors]);
    sync_consumers();
  }

  /// For the tokens from `first` to `end` of the sequence that begins at `start`.
  static MEGALOOM_DEVICE void reduce(Consumer& consumer, int start, int first, int end) {
    const int length = consumer.sequence_tokens();
    const int stop = kKind == kCumsum ? first : start + length;
    Vector part;
    Vector total;
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) part[i] = total[i] = nothing();
    MEGALOOM_NO_UNROLL
    for (int turn = start; turn < stop; turn += kTurnTokens) {
      Vector values = {};
      const bool exists = turn + own_token() < stop;
      read(consumer, turn + own_token(), exists, values, turn > start);
      if (exists) add(part, values);
    }
    gather(part, least(stop - start, kTurnTokens), total);

    MEGALOOM_NO_UNROLL
    for (int turn = first; turn < end; turn += kTurnTokens) {
      const int token = turn + own_token();
      Vector result;
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; ++i) result[i] = kKind == kMean ? total[i] / static_cast<float>(length) : total[i];
      if constexpr (kKind == kCumsum) {
        Vector values = {};
        read(consumer, token, token < end, values, true);
        gather(values, own_token() + 1, result);
        if (turn + kTurnTokens < end) gather(values, kTurnTokens, total);
      }
      if (token < end) write(consumer, token, result);
    }
  }

  static MEGALOOM_DEVICE void copy_token(Consumer& consumer, int first, int end) {
    const int length = consumer.sequence_tokens();
    const int place = Config::kIndex < 0 ? length - least(-Config::kIndex, length) : least(Config::kIndex, length - 1);
    MEGALOOM_NO_UNROLL
    for (int turn = first; turn < end; turn += kTurnTokens) {
      const int token = turn + own_token();
      Vector values = {};
      read(consumer, token / length * length + place, token<end, values, turn> first);
      if (token < end) write(consumer, token, values);
    }
  }
};

}  // namespace megaloom::device
