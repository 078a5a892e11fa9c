#pragma once

// One task cuts a step into runs: consecutive tokens of one sequence, few enough to attend together. A run with more
// than its share of the step's keys is listed once for each split of them. The longest contexts come first, so that
// dealing the list out in turn balances the SMs.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

struct alignas(16) TokenRun {
  u32 first_position : 25;
  u32 split : 7;
  u32 sequence;
  u32 first_token : 12;
  u32 earlier_tokens : 12;  ///< of the same sequence, in this step
  u32 tokens : 8;           ///< 0 after the last run
  u32 first_part : 24;      ///< in rows of the splits' results
  u32 splits : 8;
};

template <class Config>
class TokenRuns {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int tokens = consumer.tokens();
    if (thread_index() == 0) memory().chunk_count = memory().run_count = 0;
    for (int token = thread_index(); token < tokens; token += kConsumers)
      memory().places[token] = consumer.place(token);
    for (int index = thread_index(); index < tokens + shares(consumer); index += kConsumers) list(consumer)[index] = {};
    sync_consumers();
    for (int token = thread_index(); token < tokens; token += kConsumers) {
      if (token == 0 || !memory().places[token].follows(memory().places[token - 1]))
        memory().chunks[fetch_add(&memory().chunk_count, 1)] = static_cast<short>(token);
    }
    sync_consumers();
    for (int token = thread_index(); token < tokens; token += kConsumers) cut(token, tokens);
    sync_consumers();
    for (u32 run = thread_index(); run < memory().run_count; run += kConsumers) split(consumer, memory().runs[run]);
    sync_consumers();
    for (u32 run = thread_index(); run < memory().run_count; run += kConsumers) enlist(consumer, memory().runs[run]);
  }

 private:
  enum Operands : unsigned char { kOutput, kArrivals };

  struct Run {
    [[nodiscard]] MEGALOOM_DEVICE bool precedes(const Run& other) const {
      return keys > other.keys || (keys == other.keys && first_token < other.first_token);
    }

    int keys;
    short first_token;
    short earlier;
    unsigned char tokens;
    unsigned char splits;
  };
  /// Chunks and runs come in no fixed order.
  struct Scratch {
    Place places[Config::kMostTokens];
    Run runs[Config::kMostTokens];
    short chunks[Config::kMostTokens];  ///< the first token of each
    u32 chunk_count;
    u32 run_count;
  };

  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }
  static MEGALOOM_DEVICE TokenRun* list(const Consumer& consumer) {
    return reinterpret_cast<TokenRun*>(consumer.row(kOutput));
  }
  /// Into which the step's keys are divided.
  static MEGALOOM_DEVICE int shares(const Consumer& consumer) { return consumer.argument(0); }

  static MEGALOOM_DEVICE void cut(int token, int tokens) {
    int begin = 0;
    int end = tokens;
    for (u32 chunk = 0; chunk < memory().chunk_count; ++chunk) {
      const int first = memory().chunks[chunk];
      if (first <= token) begin = greatest(begin, first);
      if (first > token) end = least(end, first);
    }
    const int position = memory().places[token].position;
    if (position == kPadding || (token - begin) % Config::kRunTokens != 0) return;
    const int length = least(Config::kRunTokens, end - token);
    memory().runs[fetch_add(&memory().run_count, 1)] = {
        length + (Config::kWindow == 0 ? position : least(position, Config::kWindow)), static_cast<short>(token),
        static_cast<short>(token - begin), static_cast<unsigned char>(length), 0};
  }

  static MEGALOOM_DEVICE void split(const Consumer& consumer, Run& own) {
    const int runs = static_cast<int>(memory().run_count);
    u64 all_keys = 0;
    int longest = 0;
    int rank = 0;
    for (int index = 0; index < runs; ++index) {
      const Run& other = memory().runs[index];
      all_keys += other.keys;
      longest = greatest(longest, other.keys);
      rank += other.precedes(own) ? 1 : 0;
    }
    auto fair = static_cast<int>(static_cast<u64>(own.keys) * shares(consumer) / all_keys);
    // If no run has more than its share, the few that are left for the last round divide it among them.
    const int in_whole_rounds = runs * Config::kKvHeads / Config::kTasks * Config::kTasks / Config::kKvHeads;
    if (static_cast<u64>(longest) * shares(consumer) < 2 * all_keys && rank >= in_whole_rounds)
      fair = shares(consumer) / (runs - in_whole_rounds);
    const int pinned = consumer.argument(1);
    // A merge of many tokens costs as much as many more keys.
    const int most =
        pinned > 0 ? pinned : least(own.keys / (Config::kLeastKeys * (own.tokens > 4 ? 4 : 1)), Config::kMostSplits);
    own.splits = static_cast<unsigned char>(greatest(least(fair, most), 1));
  }

  static MEGALOOM_DEVICE void enlist(const Consumer& consumer, const Run own) {
    u32 rank = 0;
    u32 first_part = 0;
    for (u32 index = 0; index < memory().run_count; ++index) {
      const Run other = memory().runs[index];
      if (!other.precedes(own)) continue;
      rank += other.splits;
      first_part += other.splits > 1 ? other.splits * other.tokens : 0;
    }
    const Place place = memory().places[own.first_token];
    MEGALOOM_NO_UNROLL
    for (int head = 0; own.splits > 1 && head < Config::kKvHeads; ++head)
      reinterpret_cast<u32*>(consumer.row(kArrivals))[rank * Config::kKvHeads + head] = 0;
    MEGALOOM_NO_UNROLL
    for (u32 split = 0; split < own.splits; ++split) {
      list(consumer)[rank + split] = {static_cast<u32>(place.position),
                                      split,
                                      static_cast<u32>(place.sequence),
                                      static_cast<u32>(own.first_token),
                                      static_cast<u32>(own.earlier),
                                      own.tokens,
                                      first_part,
                                      own.splits};
    }
  }
};

}  // namespace megaloom::device
