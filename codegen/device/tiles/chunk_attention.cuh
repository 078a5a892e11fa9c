#pragma once

// Causal attention for a step that mixes chunks of prompts with decoding tokens, once all their keys are in the cache.
// An item is one run of tokens, one KV head and one split; each task takes its turn at the list of them. A warp holds
// 16 queries. A long run spreads the warps over its queries, and a short one over its keys.

#include "codegen/device/tiles/parts/kv_cache.cuh"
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
      if (item.run.tokens <= 0) return;
      const Cache cache = {item.run.sequence, item.head};
      cache.stream(loader, loader.row(kKeyCache), loader.row(kValueCache), item.keys, item.keys.end, [&](int end) {
        if (end > item.run.old_keys) wait();
      });
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    for (int round = 0;; ++round) {
      const Item item(consumer, round);
      if (item.run.tokens <= 0) return;
      // Warps that share queries and divide the keys among them.
      int team = kConsumerWarps;
      while (kConsumerWarps / team * kWarpTokens < item.run.tokens) team /= 2;
      attend(consumer, item, team);
      sync_consumers();
      join(consumer, item, team);
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kQuery, kRuns, kKeyCache, kValueCache };

  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kGroup = Config::kGroup;
  static constexpr int kWarpTokens = 16 / kGroup;
  using Cache = CacheHead<Config>;
  using Running = Softmax<kDim, kWarpTokens * kGroup>;

  struct Scratch {
    alignas(16) Running::Sums sums[kConsumerWarps];
  };

  static MEGALOOM_DEVICE int splits(const TaskView& task) { return Config::kSplit ? task.argument() : 1; }

  struct Item {
    /// Rounds go back and forth over the tasks, so that none gets the longest item of every round.
    MEGALOOM_DEVICE Item(const TaskView& task, int round) {
      const int tasks = task.argument(1);
      const int index = round * tasks + (round % 2 == 0 ? task.at(0) : tasks - 1 - task.at(0));
      split = index % splits(task);
      head = index / splits(task) % Config::kKvHeads;
      const int rank = index / splits(task) / Config::kKvHeads;
      if (rank < task.tokens()) run = *reinterpret_cast<const TokenRun*>(task.row(kRuns, rank));
      keys =
          KeyRange::of<Config::kWindow>(run.first_position, run.first_position + run.tokens - 1, split, splits(task));
    }

    TokenRun run = {};
    int head;
    int split;
    KeyRange keys;
  };

  static MEGALOOM_DEVICE void attend(Consumer& consumer, const Item& item, int team) {
    const int warp = thread_index() / 32;
    const int first_token = warp / team * kWarpTokens;
    const int tokens = least(item.run.tokens - first_token, kWarpTokens);
    Running softmax([&](int row) -> const char* {
      if (row / kGroup >= tokens) return nullptr;
      return consumer.row(kQuery, item.run.first_token + first_token + row / kGroup) +
             (item.head * kGroup + row % kGroup) * Cache::kRowBytes;
    });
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
      Running::template join<Config::kSplit>(scratch<Scratch>().sums + token / kWarpTokens * team, team,
                                             query % (kWarpTokens * kGroup), pair % (kDim / 2) * 2,
                                             consumer.row(kOutput, item.run.first_token + token),
                                             (item.head * kGroup + query % kGroup) * splits(consumer) + item.split);
    }
  }
};

}  // namespace megaloom::device
