#pragma once

// A task prepares all heads of a token: keys and values go to the cache, queries to the output. Each kind has half of
// the token's team, and code of its own.

#include "codegen/device/tiles/parts/heads.cuh"

namespace megaloom::device {

template <class Config>
class KvAppend {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) { Prepare::prefetch(loader); }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int token = consumer.template team_token<Config::kTeams>();
    if (token < 0) return;
    if (thread_index() / kThreads % 2 == 0) {
      prepare<true>(consumer, token);
    } else {
      prepare<false>(consumer, token);
    }
  }

 private:
  using Prepare = Heads<Config>;
  static constexpr int kThreads = kConsumers / Config::kTeams / 2;
  static constexpr int kRoundHeads = kThreads / Prepare::kLanes;

  template <bool kOfQueries>
  static MEGALOOM_DEVICE void prepare(Consumer& consumer, int token) {
    constexpr int kHeads = Config::kKvHeads * (kOfQueries ? Config::kGroup : 2);
    constexpr int kRounds =
        least(ceil_div(kHeads, kRoundHeads), (kOfQueries ? 8 : 4) / Prepare::kPairs);  // whose loads travel together
    const auto job = [own = thread_index() % kThreads / Prepare::kLanes](int first) -> typename Prepare::Job {
      const int index = first + own;
      if (kHeads % (kRounds * kRoundHeads) != 0 && index >= kHeads) return {Prepare::kValue + 1, 0, false};
      if (kOfQueries) return {Prepare::kQuery, index, false};
      return {index < Config::kKvHeads ? Prepare::kKey : Prepare::kValue, index % Config::kKvHeads, true};
    };
    typename Prepare::Pieces pieces[kRounds];
    const auto request = [&](int first) {
      MEGALOOM_UNROLL
      for (int round = 0; round < kRounds; ++round)
        Prepare::add_up(consumer, job(first + round * kRoundHeads), token, pieces[round]);
    };
    request(0);
    const Place place = consumer.place(token);
    const typename Prepare::Angles angles(consumer, place.position);
    Prepare head(consumer, {kOfQueries ? Prepare::kQuery : Prepare::kKey, 0, !kOfQueries}, place);
    char* const queries = consumer.row(Prepare::kOutput, token);
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < kHeads; first += kRounds * kRoundHeads) {
      if (first > 0) request(first);
      MEGALOOM_UNROLL
      for (int round = 0; round < kRounds; ++round) {
        const typename Prepare::Job own = job(first + round * kRoundHeads);
        head.move_on_to(own);
        head.finish(angles, pieces[round], kOfQueries ? queries + 2 * own.head * Prepare::kDim : nullptr);
      }
    }
  }
};

}  // namespace megaloom::device
