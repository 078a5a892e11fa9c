#pragma once

// A task prepares all heads of a token: keys and values go to the cache, queries to the output.

#include "codegen/device/tiles/parts/heads.cuh"

namespace megaloom::device {

template <class Config>
class KvAppend {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) { Prepare::prefetch(loader); }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const Place place = consumer.place(consumer.token());
    MEGALOOM_NO_UNROLL
    for (int first = thread_index() / Prepare::kLanes, left = kHeads; left > 0;
         first += kRounds * kRoundHeads, left -= kRounds * kRoundHeads) {
      Words<2> halves[kRounds][2];
      MEGALOOM_UNROLL
      for (int round = 0; round < kRounds; ++round)
        Prepare::add_up(consumer, job(first + round * kRoundHeads), halves[round]);
      const typename Prepare::Angles angles(consumer, place.position);
      MEGALOOM_UNROLL
      for (int round = 0; round < kRounds; ++round) {
        const int index = first + round * kRoundHeads;
        char* query = consumer.row(Prepare::kOutput, consumer.token()) + 2 * index * Prepare::kDim;
        Prepare(consumer, job(index), place).finish(angles, halves[round], index < kQueries ? query : nullptr);
      }
    }
  }

 private:
  using Prepare = Heads<Config>;
  static constexpr int kQueries = Config::kGroup * Config::kKvHeads;
  static constexpr int kHeads = kQueries + 2 * Config::kKvHeads;
  static constexpr int kRoundHeads = kConsumers / Prepare::kLanes;
  static constexpr int kRounds = least(ceil_div(kHeads, kRoundHeads), 5);  // whose loads travel together

  static MEGALOOM_DEVICE Prepare::Job job(int index) {
    if (index < kQueries) return {Prepare::kQuery, index, false};
    return {Prepare::kKey + (index - kQueries) / Config::kKvHeads, (index - kQueries) % Config::kKvHeads, true};
  }
};

}  // namespace megaloom::device
