#pragma once

// A task takes one head of a block of tokens, 16 to a warp. All threads stage a block of keys and values in shared
// memory, and request the next while the warps attend.

#include "codegen/device/tiles/parts/score_formula.cuh"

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
    Queries queries(consumer, head, first_query, end_query);
    Keys keys(consumer, head / Config::kGroup, first_key, end_key);
    Values values(consumer, head / Config::kGroup, first_key, end_key);
    Scores scores(head);
    scores.request_keys(consumer, first_key, end_key);
    queries.stage(consumer, memory.queries, false, keys, values);
    sync_consumers();
    const int own = thread_index() / 32 * 16;
    const int count = least(end_query - first_query - own, 16);
    Softmax<kDim, 16> softmax([&](int row) { return row < count ? memory.queries[own + row] : nullptr; });
    // A key of the lowest score and no value, which counts only for a query that sees no other.
    if constexpr (Config::kChangesScores) softmax.begin_with({.weight = thread_index() % 4 == 0 ? 1.0F : 0.0F});
    const int tokens[2] = {first_query + own + softmax.row(0), first_query + own + softmax.row(1)};
    const int starts[2] = {tokens[0] / length * length, tokens[1] / length * length};
    const int own_end = count <= 0 ? 0 : (Config::kCausal ? first_query + own + count : end_key);

    MEGALOOM_NO_UNROLL
    for (bool under_way = false; first_key < end_key; first_key += kKeys, under_way = true) {
      if (under_way) sync_consumers();
      keys.stage(consumer, memory.keys, under_way, values);
      values.stage(consumer, memory.values, under_way);
      scores.stage_keys(consumer, memory.of_keys);
      const u32 nonfinite_in_warp = warp_max(values.nonfinite());
      if (thread_index() % 32 == 0) memory.nonfinite[thread_index() / 32] = nonfinite_in_warp;
      sync_consumers();
      // The tokens of a block may be of several sequences, and one's NaN must not reach the others.
      u32 nonfinite = 0;
      MEGALOOM_UNROLL
      for (const u32 of_warp : memory.nonfinite) nonfinite |= of_warp;
      keys = Keys(consumer, head / Config::kGroup, first_key + kKeys, end_key);
      values = Values(consumer, head / Config::kGroup, first_key + kKeys, end_key);
      scores.request_keys(consumer, first_key + kKeys, end_key);
      MEGALOOM_NO_UNROLL
      for (int block = 0; block < kKeys && first_key + block < own_end; block += 16) {
        const auto sees = [&](int half, int key) {
          const int token = first_key + block + key;
          return token >= starts[half] && (Config::kCausal ? token <= tokens[half] : token < starts[half] + length);
        };
        MEGALOOM_UNROLL
        for (int half = 0; Config::kChangesScores && half < 2; ++half) {
          scores.read_pairs(consumer, half, tokens[half], [&](int i) {
            const int key = softmax.own_key(i);
            return tokens[half] < end_query && sees(half, key) ? first_key + block + key : -1;
          });
        }
        const auto changed = [&](int half, int i, float score) {
          return Config::kChangesScores ? scores.apply(memory.of_keys, block + softmax.own_key(i), half, i, score)
                                        : score;
        };
        softmax.attend([&](int key) { return memory.keys[block + key]; },
                       [&](int key) { return memory.values[block + key]; }, sees, nonfinite != 0, changed);
      }
    }
    softmax.store([&](int row) {
      return row < count ? consumer.row(kOutput, first_query + own + row) + 2 * kDim * head : nullptr;
    });
  }

 private:
  enum Operands : unsigned char { kOutput };

  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kKeys = Config::kKeys;
  static constexpr int kVectors = kDim / 8;
  using Row = char[2 * kDim + 16];  ///< the padding puts neighbouring rows in different banks

  using Scores = ScoreFormula<typename Config::Score, kKeys>;

  struct Scratch {
    alignas(16) Row queries[Config::kQueries];
    Row keys[kKeys];
    Row values[kKeys];
    u32 nonfinite[kConsumerWarps];
    typename Scores::Staged of_keys;
  };

  /// One thread's share of a head of some tokens. Those from `end` on are zeros. A copy is on its way from the start,
  /// but any other formula has too many operands to hold, and is read when it is staged.
  template <class Source, bool kIsCopy, int kCount>
  class Rows {
   public:
    MEGALOOM_DEVICE Rows(const Consumer& consumer, int head, int first, int end)
        : head_(head), first_(first), count_(least(end - first, kCount)) {
      request(consumer);
    }

    MEGALOOM_DEVICE void request(const Consumer& consumer) {
      if constexpr (kIsCopy)
        Consumer::request(start(consumer), pieces_, [&](int piece) { return offset(consumer, piece); });
    }

    /// Each poll also reads the `later` rows again, which would otherwise take a trip of their own.
    template <class... Later>
    MEGALOOM_DEVICE void stage(Consumer& consumer, Row (&rows)[kCount], bool under_way, Later&... later) {
      if constexpr (kIsCopy) {
        consumer.collect(
            kOperand, under_way, [&] { return Consumer::any_poisoned(pieces_); },
            [&] {
              request(consumer);
              (later.request(consumer), ...);
            });
      }
      MEGALOOM_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        const int vector = piece * kConsumers + thread_index();
        const int row = vector / kVectors;
        if constexpr (!kIsCopy) {
          pieces_[piece] = Formula<Source>(consumer, first_ + row, kDim * head_ + 8 * (vector % kVectors), row < count_)
                               .packed(consumer, under_way || piece > 0);
        }
        if (vector < kCount * kVectors) reinterpret_cast<Words<4>*>(rows[row])[vector % kVectors] = pieces_[piece];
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

    static constexpr int kOperand = Source::kFirstOperand;

    [[nodiscard]] MEGALOOM_DEVICE const char* start(const Consumer& consumer) const {
      return consumer.row(kOperand, first_) + 2 * kDim * head_;
    }
    [[nodiscard]] MEGALOOM_DEVICE int offset(const Consumer& consumer, int piece) const {
      const int vector = piece * kConsumers + thread_index();
      const int row = vector / kVectors;
      return row < count_ ? row * static_cast<int>(consumer.stride(kOperand)) + 16 * (vector % kVectors) : -1;
    }

    int head_;
    int first_;
    int count_;
    Words<4> pieces_[kPieces] = {};
  };

  using Queries = Rows<typename Config::Query, Config::kCopiesQuery, Config::kQueries>;
  using Keys = Rows<typename Config::Key, Config::kCopiesKey, kKeys>;
  using Values = Rows<typename Config::Value, Config::kCopiesValue, kKeys>;
};

}  // namespace megaloom::device
