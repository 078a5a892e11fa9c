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
    for (int token = thread_index(); token < tokens; token += kConsumers)
      memory().places[token] = consumer.place(token);
    for (int index = thread_index(); index < shares(consumer) * Config::kKvHeads; index += kConsumers)
      reinterpret_cast<u32*>(consumer.row(kArrivals))[index] = 0;
    for (int index = thread_index(); index < tokens + shares(consumer); index += kConsumers) list(consumer)[index] = {};
    sync_consumers();
    for (int token = thread_index(); token < tokens; token += kConsumers) cut(token, tokens);
    sync_consumers();
    for (int token = thread_index(); token < tokens; token += kConsumers) split(consumer, token);
    sync_consumers();
    for (int token = thread_index(); token < tokens; token += kConsumers) enlist(consumer, token);
  }

 private:
  enum Operands : unsigned char { kOutput, kArrivals };

  /// The run that starts at a token. All but `earlier` are 0 if none does.
  struct Start {
    int keys;
    short earlier;
    unsigned char tokens;
    unsigned char splits;
  };
  struct Scratch {
    Place places[Config::kMostTokens];
    Start starts[Config::kMostTokens];
  };

  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }
  static MEGALOOM_DEVICE TokenRun* list(const Consumer& consumer) {
    return reinterpret_cast<TokenRun*>(consumer.row(kOutput));
  }
  /// Into which the step's keys are divided.
  static MEGALOOM_DEVICE int shares(const Consumer& consumer) { return consumer.argument(0); }

  static MEGALOOM_DEVICE void cut(int token, int tokens) {
    const Place own = memory().places[token];
    const auto follows = [=](int other) {
      const Place place = memory().places[other];
      return place.position != kPadding && place.sequence == own.sequence &&
             place.position - own.position == other - token;
    };
    int earlier = 0;
    while (earlier < token && follows(token - earlier - 1)) ++earlier;
    int length = 0;
    while (earlier % Config::kRunTokens == 0 && length < least(Config::kRunTokens, tokens - token) &&
           follows(token + length))
      ++length;
    const int keys =
        length == 0 ? 0 : length + (Config::kWindow == 0 ? own.position : least(own.position, Config::kWindow));
    memory().starts[token] = {keys, static_cast<short>(earlier), static_cast<unsigned char>(length), 0};
  }

  static MEGALOOM_DEVICE void split(const Consumer& consumer, int token) {
    Start& own = memory().starts[token];
    if (own.tokens == 0) return;
    u64 all_keys = 0;
    for (int other = 0; other < consumer.tokens(); ++other) all_keys += memory().starts[other].keys;
    const auto fair = static_cast<int>(static_cast<u64>(own.keys) * shares(consumer) / all_keys);
    const int pinned = consumer.argument(1);
    const int most = pinned > 0 ? pinned : least(own.keys / Config::kLeastKeys, Config::kMostSplits);
    own.splits = static_cast<unsigned char>(greatest(least(fair, most), 1));
  }

  static MEGALOOM_DEVICE void enlist(const Consumer& consumer, int token) {
    const Start own = memory().starts[token];
    if (own.tokens == 0) return;
    u32 rank = 0;
    u32 first_part = 0;
    for (int index = 0; index < consumer.tokens(); ++index) {
      const Start other = memory().starts[index];
      if (other.keys < own.keys || (other.keys == own.keys && index >= token)) continue;
      rank += other.splits;
      first_part += other.splits * other.tokens;
    }
    const Place place = memory().places[token];
    MEGALOOM_NO_UNROLL
    for (u32 split = 0; split < own.splits; ++split) {
      list(consumer)[rank + split] = {static_cast<u32>(place.position),
                                      split,
                                      static_cast<u32>(place.sequence),
                                      static_cast<u32>(token),
                                      static_cast<u32>(own.earlier),
                                      own.tokens,
                                      first_part,
                                      own.splits};
    }
  }
};

}  // namespace megaloom::device
