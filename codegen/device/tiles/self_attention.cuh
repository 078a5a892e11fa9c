#pragma once

// A task takes one head of a block of tokens, 16 to a warp. All threads stage a block of keys and values in shared
// memory, and request the next while the warps attend.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/softmax.cuh"

namespace megaloom::device {

template <class Config>
class SelfAttention {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int head = consumer.at(0);
    const int first_query = consumer.at(1) * Config::kQueries;
    const int end_query = least(first_query + Config::kQueries, consumer.tokens());
    if (first_query >= end_query) return;
    const int length = consumer.sequence_tokens();
    const int end_key = Config::kCausal ? end_query : round_up(end_query, length);
    int first_key = first_query / length * length;

    auto& memory = scratch<Scratch>();
    Rows<Config::kQueries> queries(consumer, kQuery, head, first_query, end_query);
    Rows<kKeys> keys(consumer, kKey, head / Config::kGroup, first_key, end_key);
    Rows<kKeys> values(consumer, kValue, head / Config::kGroup, first_key, end_key);
    queries.stage(consumer, memory.queries, false);
    sync_consumers();
    const int own = thread_index() / 32 * 16;
    const int count = least(end_query - first_query - own, 16);
    Softmax<kDim, 16> softmax([&](int row) { return row < count ? memory.queries[own + row] : nullptr; });
    const int tokens[2] = {first_query + own + softmax.row(0), first_query + own + softmax.row(1)};
    const int starts[2] = {tokens[0] / length * length, tokens[1] / length * length};
    const int own_end = count <= 0 ? 0 : (Config::kCausal ? first_query + own + count : end_key);

    MEGALOOM_NO_UNROLL
    for (bool under_way = false; first_key < end_key; first_key += kKeys, under_way = true) {
      if (under_way) sync_consumers();
      keys.stage(consumer, memory.keys, under_way);
      values.stage(consumer, memory.values, under_way);
      const u32 nonfinite_in_warp = warp_max(values.nonfinite());
      if (thread_index() % 32 == 0) memory.nonfinite[thread_index() / 32] = nonfinite_in_warp;
      sync_consumers();
      // The tokens of a block may be of several sequences, and one's NaN must not reach the others.
      u32 nonfinite = 0;
      MEGALOOM_UNROLL
      for (const u32 of_warp : memory.nonfinite) nonfinite |= of_warp;
      keys = Rows<kKeys>(consumer, kKey, head / Config::kGroup, first_key + kKeys, end_key);
      values = Rows<kKeys>(consumer, kValue, head / Config::kGroup, first_key + kKeys, end_key);
      MEGALOOM_NO_UNROLL
      for (int block = 0; block < kKeys && first_key + block < own_end; block += 16) {
        const auto sees = [&](int half, int key) {
          const int token = first_key + block + key;
          return token >= starts[half] && (Config::kCausal ? token <= tokens[half] : token < starts[half] + length);
        };
        softmax.attend([&](int key) { return memory.keys[block + key]; },
                       [&](int key) { return memory.values[block + key]; }, sees, nonfinite != 0);
      }
    }
    softmax.store([&](int row) {
      return row < count ? consumer.row(kOutput, first_query + own + row) + 2 * kDim * head : nullptr;
    });
  }

 private:
  enum Operands : unsigned char { kOutput, kQuery, kKey, kValue };

  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kVectors = kDim / 8;
  using Row = char[2 * kDim + 16];  ///< the padding puts neighbouring rows in different banks

  struct Scratch {
    alignas(16) Row queries[Config::kQueries];
    Row keys[kKeys];
    Row values[kKeys];
    u32 nonfinite[kConsumerWarps];
  };

  /// One thread's share of a head of some tokens, on its way. Those from `end` on are zeros.
  template <int kCount>
  class Rows {
   public:
    MEGALOOM_DEVICE Rows(const Consumer& consumer, int operand, int head, int first, int end)
        : operand_(operand),
          count_(least(end - first, kCount)),
          start_(consumer.row(operand, first) + 2 * kDim * head) {
      Consumer::request(start_, pieces_, [&](int piece) { return offset(consumer, piece); });
    }

    MEGALOOM_DEVICE void stage(Consumer& consumer, Row (&rows)[kCount], bool under_way) {
      consumer.collect(operand_, start_, pieces_, [&](int piece) { return offset(consumer, piece); }, under_way);
      MEGALOOM_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        const int vector = piece * kConsumers + thread_index();
        if (vector < kCount * kVectors)
          reinterpret_cast<Words<4>*>(rows[vector / kVectors])[vector % kVectors] = pieces_[piece];
      }
    }

    /// Not zero if a value is NaN or infinite: adding 1 to its exponent then carries into the sign.
    [[nodiscard]] MEGALOOM_DEVICE u32 nonfinite() const {
      u32 carries = 0;
      MEGALOOM_UNROLL
      for (int i = 0; i < 4 * kPieces; ++i) carries |= (pieces_[i / 4].word[i % 4] & 0x7F807F80) + 0x00800080;
      return carries & 0x80008000;
    }

   private:
    static constexpr int kPieces = (kCount * kVectors + kConsumers - 1) / kConsumers;

    [[nodiscard]] MEGALOOM_DEVICE int offset(const Consumer& consumer, int piece) const {
      const int vector = piece * kConsumers + thread_index();
      const int row = vector / kVectors;
      return row < count_ ? row * static_cast<int>(consumer.stride(operand_)) + 16 * (vector % kVectors) : -1;
    }

    int operand_;
    int count_;
    const char* start_;
    Words<4> pieces_[kPieces];
  };
};

}  // namespace megaloom::device
