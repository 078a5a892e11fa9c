#pragma once

// A task prepares all heads of a token: keys and values go to the cache, queries to the output.

#include "codegen/device/heads.cuh"

namespace megaloom::device {

template <class Config>
struct KvAppend {
  using Prepare = Heads<Config>;
  static constexpr int kQueries = Config::kGroup * Config::kKvHeads;

  static MEGALOOM_DEVICE void load(Loader& loader) { Prepare::prefetch(loader); }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int position = consumer.index(Prepare::kPositions, consumer.token());
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < kQueries + 2 * Config::kKvHeads; first += kConsumers / Prepare::kLanes) {
      const int index = first + thread_index() / Prepare::kLanes;
      const bool is_query = index < kQueries;
      const typename Prepare::Job job = {
          is_query ? Prepare::kQuery : Prepare::kKey + (index - kQueries) / Config::kKvHeads,
          is_query ? index : (index - kQueries) % Config::kKvHeads, !is_query};
      Prepare::prepare(consumer, job, position, [&](int offset, Words<2> piece) {
        if (is_query)
          store_relaxed(consumer.row(Prepare::kOutput, consumer.token()) + 2 * index * Prepare::kDim + offset, piece);
      });
    }
  }
};

}  // namespace megaloom::device
