#pragma once

// Causal attention for a step that mixes chunks of prompts with decoding tokens, once all their keys are in the cache.
// An item is one run of tokens, one KV head and one split; each task takes its turn at the list of them. A warp holds
// 16 queries. A long run spreads the warps over its queries, and a short one over its keys. Whichever
// split of a run ends last merges them all, so splitting costs no hop.

#include "codegen/device/tiles/parts/kv_cache.cuh"
#include "codegen/device/tiles/parts/merge.cuh"
#include "codegen/device/tiles/parts/softmax.cuh"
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
      const Cache cache = {static_cast<int>(item.run.sequence), item.head, kStrides};
      cache.stream(loader, loader.row(kKeyCache), loader.row(kValueCache), item.keys, item.keys.end, [&](int end) {
        if (end > item.run.first_position - item.run.earlier_tokens) wait();
      });
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    for (int round = 0;; ++round) {
      const Item item(consumer, round);
      if (item.run.tokens == 0) return;
      // Warps that share queries and divide the keys among them.
      int team = kConsumerWarps;
      while (kConsumerWarps / team * kWarpTokens < item.run.tokens) team /= 2;
      attend(consumer, item, team);
      sync_consumers();
      join(consumer, item, team);
      if (item.run.splits > 1 && is_last_split(consumer, item)) merge(consumer, item);
    }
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
    kStrides = kScales + (Config::kFp8Cache ? 1 : 0)
  };

  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kGroup = Config::kGroup;
  static constexpr int kWarpTokens = 16 / kGroup;
  using Cache = CacheHead<Config>;
  using Parts = Merge<kDim, kGroup>;
  using Running = Softmax<kDim, kWarpTokens * kGroup, Config::kFp8Cache>;

  union Scratch {
    alignas(16) Running::Sums sums[kConsumerWarps];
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

    TokenRun run = {};
    int head;
    int rank;
    KeyRange keys;
  };

  // A query counts the run's tokens, and within each the heads of the group.
  static MEGALOOM_DEVICE char* output_of(const Consumer& consumer, const Item& item, int query) {
    return consumer.row(kOutput, item.run.first_token + query / kGroup) +
           (item.head * kGroup + query % kGroup) * 2 * kDim;
  }
  static MEGALOOM_DEVICE char* parts_of(const Consumer& consumer, const Item& item, int query) {
    const int earlier_queries = item.head * item.run.tokens * kGroup + query;
    return consumer.row(kParts, item.run.first_part) + earlier_queries * item.run.splits * Parts::kPartBytes;
  }

  static MEGALOOM_DEVICE void attend(Consumer& consumer, const Item& item, int team) {
    const int warp = thread_index() / 32;
    const int first_token = warp / team * kWarpTokens;
    const int tokens = least(item.run.tokens - first_token, kWarpTokens);
    Running softmax(
        [&](int row) -> const char* {
          if (row / kGroup >= tokens) return nullptr;
          return consumer.row(kQuery, item.run.first_token + first_token + row / kGroup) +
                 (item.head * kGroup + row % kGroup) * 2 * kDim;
        },
        CacheScales::at<Config>(consumer.row(kScales)));
    const int first_position = item.run.first_position + first_token;
    const int positions[2] = {first_position + softmax.row(0) / kGroup, first_position + softmax.row(1) / kGroup};
    const int end = tokens > 0 ? least(item.keys.end, first_position + tokens) : 0;

    int mine = item.keys.begin + warp % team * kBlockKeys;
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
    softmax.publish(scratch<Scratch>().sums[warp], tokens * kGroup);
  }

  static MEGALOOM_DEVICE void join(Consumer& consumer, const Item& item, int team) {
    for (int pair = thread_index(); pair < item.run.tokens * kGroup * kDim / 2; pair += kConsumers) {
      const int query = pair / (kDim / 2);
      const int token = query / kGroup;
      const auto* sums = scratch<Scratch>().sums + token / kWarpTokens * team;
      const int row = query % (kWarpTokens * kGroup);
      const int dim = pair % (kDim / 2) * 2;
      if (item.run.splits == 1) {
        Running::template join<false>(sums, team, row, dim, output_of(consumer, item, query), 0);
      } else {
        Running::template join<true>(sums, team, row, dim, parts_of(consumer, item, query), item.run.split);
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
