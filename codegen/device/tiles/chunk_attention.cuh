#pragma once

// Causal attention for a step that mixes chunks of prompts with decoding tokens, once all their keys are in the cache.
// An item is one run of tokens, one KV head and one split; each task takes its turn at the list of them. A warp holds
// 16 queries. A long run goes through wgmma. A shorter one spreads the warps over its queries, and then its keys.
// Whichever split of a run ends last merges them all, so splitting costs no hop.

#include "codegen/device/tiles/parts/kv_cache.cuh"
#include "codegen/device/tiles/parts/merge.cuh"
#include "codegen/device/tiles/parts/wide_softmax.cuh"
#include "codegen/device/tiles/token_runs.cuh"

namespace megaloom::device {

template <class Config>
class ChunkAttention {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    // All layers share the runs. Once they are known, only this step's keys have to be waited for.
    bool has_waited = false;
    const auto wait = [&] {
      if (has_waited) return;
      loader.await_inputs();
      fence_copy_engine();
      has_waited = true;
    };
    if (!loader.recall(kRuns)) wait();
    for (int round = 0;; ++round) {
      const Item item(loader, round);
      if (item.run.tokens == 0) return;
      if (item.is_long()) continue;
      item.cache().stream(loader, loader.row(kKeyCache), loader.row(kValueCache), item.keys, item.keys.end,
                          [&](int end) {
                            if (end > item.run.first_position - item.run.earlier_tokens) wait();
                          });
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    for (int round = 0;; ++round) {
      const Item item(consumer, round);
      if (item.run.tokens == 0) return;
      if (item.is_long()) {
        if constexpr (Config::kStages > 0) attend_wide(consumer, item, round);
      } else {
        // Units that share queries and divide the keys among them.
        int team = kUnits;
        while (kUnits / team * kWarpTokens < item.run.tokens) team /= 2;
        attend(consumer, item, team);
        sync_consumers();
        join(consumer, item, team);
      }
      if (item.run.splits > 1 && is_last_split(consumer, item)) merge(consumer, item);
    }
  }

  static MEGALOOM_DEVICE void feed(Feeder& feeder, int round)
    requires(Config::kStages > 0)
  {
    const Item item(feeder, round);
    WideSoftmax<Config>::feed(feeder, item.cache(), item.keys, kKeyCache);
  }

 private:
  enum Operands : unsigned char {
    kOutput,
    kQuery,
    kRuns,
    kKeyCache,
    kValueCache,
    kParts,
    kArrivals,
    kScales,
    kSinks = kScales + (Config::kFp8Cache ? 1 : 0),
    kGate = kSinks + (Config::kSinks ? 1 : 0),
    kStrides = kGate + (Config::kGated ? 1 : 0)
  };

  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kGroup = Config::kGroup;
  static constexpr int kWarpTokens = Config::kWarpTokens;
  static constexpr int kWideRows = 16 / kGroup * kGroup;           // of a warp, in a long run
  static constexpr int kUnits = kConsumerWarps / Config::kSlices;  // each a warp, or one for each slice of a head
  using Cache = CacheHead<Config>;
  using Parts = Merge<kDim, kGroup>;
  using Running = Softmax<kDim, kWarpTokens * kGroup, Config::kFp8Cache, Config::kSlices>;

  union Scratch {
    alignas(16) Running::Sums sums[kUnits];
    u32 arrivals;  ///< in bytes of its own, it would cost the ring a stage
  };

  struct Item {
    /// Rounds go back and forth over the tasks, so that none gets the longest item of every round.
    MEGALOOM_DEVICE Item(const TaskView& task, int round) {
      const int tasks = task.argument(1);
      const int index = round * tasks + (round % 2 == 0 ? task.at(0) : tasks - 1 - task.at(0));
      head = index % Config::kKvHeads;
      rank = index / Config::kKvHeads;
      if (rank < task.tokens() + task.argument(0)) run = reinterpret_cast<const TokenRun*>(task.row(kRuns))[rank];
      keys = KeyRange::of<Config::kWindow>(run.first_position, run.first_position + run.tokens - 1, run.split,
                                           greatest(run.splits, 1));
    }

    [[nodiscard]] MEGALOOM_DEVICE bool is_long() const { return Config::kStages > 0 && run.tokens > kWarpTokens; }
    [[nodiscard]] MEGALOOM_DEVICE Cache cache() const { return {static_cast<int>(run.sequence), head, kStrides}; }

    TokenRun run = {};
    int head;
    int rank;
    KeyRange keys;
  };

  // A query counts the run's tokens, and within each the heads of the group.
  static MEGALOOM_DEVICE char* head_of(const Consumer& consumer, int operand, const Item& item, int query) {
    return consumer.row(operand, item.run.first_token + query / kGroup) +
           (item.head * kGroup + query % kGroup) * 2 * kDim;
  }
  static MEGALOOM_DEVICE char* output_of(const Consumer& consumer, const Item& item, int query) {
    return head_of(consumer, kOutput, item, query);
  }
  static MEGALOOM_DEVICE char* parts_of(const Consumer& consumer, const Item& item, int query) {
    const int earlier_queries = item.head * item.run.tokens * kGroup + query;
    return consumer.row(kParts, item.run.first_part) + earlier_queries * item.run.splits * Parts::kPartBytes;
  }

  static MEGALOOM_DEVICE Sinks sinks_of(const Consumer& consumer, const Item& item, bool has_first_keys) {
    return Sinks::of<Config>(consumer.row(kSinks), has_first_keys && item.run.split == 0,
                             [&](int row) { return item.head * kGroup + row % kGroup; });
  }

  static MEGALOOM_DEVICE void attend_wide(Consumer& consumer, const Item& item, int round) {
    using Wide = WideSoftmax<Config>;
    if (item.keys.begin < item.keys.end) consumer.begin_own_feed(round);  // or the feeders could outlast the task
    const int first_query = thread_index() / 32 * kWideRows;
    const auto exists = [&](int row) { return row < kWideRows && first_query + row < item.run.tokens * kGroup; };
    Wide softmax([&](int row) { return exists(row) ? head_of(consumer, kQuery, item, first_query + row) : nullptr; });
    if (item.keys.begin < item.keys.end) softmax.park_queries();
    if constexpr (Config::kSinks) softmax.begin_with(sinks_of(consumer, item, true));
    KeyRange seen[2];
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int end = item.run.first_position + (first_query + softmax.row(half)) / kGroup + 1;
      seen[half] = {Config::kWindow == 0 ? 0 : end - Config::kWindow - item.keys.begin,
                    least(end, item.keys.end) - item.keys.begin};
    }
    MEGALOOM_NO_UNROLL
    for (int left = item.keys.end - item.keys.begin; left > 0; left -= Wide::kKeys) {
      softmax.attend(consumer, seen);
      MEGALOOM_UNROLL
      for (KeyRange& range : seen)
        range = {Config::kWindow == 0 ? 0 : range.begin - Wide::kKeys, range.end - Wide::kKeys};
    }
    if (item.run.splits == 1) {
      softmax.store([&](int row) { return exists(row) ? output_of(consumer, item, first_query + row) : nullptr; });
    } else {
      softmax.store_part([&](int row) {
        return exists(row) ? parts_of(consumer, item, first_query + row) + item.run.split * Parts::kPartBytes : nullptr;
      });
    }
  }

  static MEGALOOM_DEVICE void attend(Consumer& consumer, const Item& item, int team) {
    const int unit = thread_index() / 32 / Config::kSlices;
    const int first_token = unit / team * kWarpTokens;
    const int tokens = least(item.run.tokens - first_token, kWarpTokens);
    Running softmax(
        [&](int row) -> const char* {
          return row / kGroup < tokens ? head_of(consumer, kQuery, item, first_token * kGroup + row) : nullptr;
        },
        scales_at<Config>(consumer.row(kScales)));
    if constexpr (Config::kSinks) softmax.begin_with(sinks_of(consumer, item, unit % team == 0));
    const int first_position = item.run.first_position + first_token;
    const int positions[2] = {first_position + softmax.row(0) / kGroup, first_position + softmax.row(1) / kGroup};
    const int end = tokens > 0 ? least(item.keys.end, first_position + tokens) : 0;

    int mine = item.keys.begin + unit % team * kBlockKeys;
    for (int first = item.keys.begin; first < item.keys.end; first += Cache::kPageKeys) {
      const char* page = consumer.take_page();
      MEGALOOM_NO_UNROLL
      for (; mine < least(first + Cache::kPageKeys, end); mine += team * kBlockKeys) {
        const auto key_of = [&](int key) { return page + (least(mine + key, end - 1) - first) * Cache::kRowBytes; };
        const auto sees = [&](int half, int key) {
          const int age = positions[half] - mine - key;
          return age >= 0 && (Config::kWindow == 0 || age < Config::kWindow);
        };
        softmax.attend(key_of, [&](int key) { return key_of(key) + Cache::kPageKeys * Cache::kRowBytes; }, sees);
      }
      consumer.release_page(softmax.lane());
    }
    sync_consumers();  // the last item's join has read the sums
    softmax.publish(scratch<Scratch>().sums[unit], tokens * kGroup);
  }

  static MEGALOOM_DEVICE void join(Consumer& consumer, const Item& item, int team) {
    for (int pair = thread_index(); pair < item.run.tokens * kGroup * kDim / 2; pair += kConsumers) {
      const int query = pair / (kDim / 2);
      const int token = query / kGroup;
      const auto* sums = scratch<Scratch>().sums + token / kWarpTokens * team;
      const int row = query % (kWarpTokens * kGroup);
      const int dim = pair % (kDim / 2) * 2;
      OutputGates gates;
      if constexpr (Config::kGated)
        gates = OutputGates::of(load_relaxed<1>(head_of(consumer, kGate, item, query) + 2 * dim));
      if (item.run.splits == 1) {
        Running::template join<false>(sums, team, row, dim, output_of(consumer, item, query), 0, gates);
      } else {
        Running::template join<true>(sums, team, row, dim, parts_of(consumer, item, query), item.run.split, gates);
      }
    }
  }

  /// The count runs on from layer to layer.
  static MEGALOOM_DEVICE bool is_last_split(Consumer& consumer, const Item& item) {
    u32* const counts =
        reinterpret_cast<u32*>(consumer.row(kArrivals)) + (item.rank - item.run.split) * Config::kKvHeads;
    sync_consumers();
    if (thread_index() == 0) scratch<Scratch>().arrivals = fetch_increment_ordered(counts + item.head) + 1;
    sync_consumers();
    return scratch<Scratch>().arrivals % item.run.splits == 0;
  }

  static MEGALOOM_DEVICE void merge(Consumer& consumer, const Item& item) {
    Parts::run(
        consumer, kParts, item.run.tokens * kGroup, item.run.splits,
        [&](int query) { return parts_of(consumer, item, query); },
        [&](int query) { return output_of(consumer, item, query); });
  }
};

}  // namespace megaloom::device
