#pragma once

// A task attends one token's query heads of one KV head over one split of the context. The loader streams earlier keys
// and values like weights; this step's come as a payload. Each warp takes every eighth block of keys, and the warps
// meet once to join their results.

#include "codegen/device/tiles/parts/heads.cuh"
#include "codegen/device/tiles/parts/softmax.cuh"

namespace megaloom::device {

template <class Config>
class Attention {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    Prepare::prefetch(loader);
    const Cache cache = {loader.index(Prepare::kSequences, loader.at(0)), loader.at(1)};
    const int position = loader.index(Prepare::kPositions, loader.at(0));
    cache.stream(loader, loader.row(Prepare::kKeyCache), loader.row(Prepare::kValueCache), keys_of(loader, position),
                 position, [](int /*end*/) {});
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int position = consumer.index(Prepare::kPositions, consumer.token());
    const KeyRange keys = keys_of(consumer, position);
    receive_heads(consumer, position);
    sync_consumers();

    auto& memory = scratch<Scratch>();
    const int warp = thread_index() / 32;
    Running softmax([&](int row) { return row < kGroup ? memory.heads[row] : nullptr; });
    int mine = keys.begin + warp * kBlockKeys;
    for (int first = keys.begin; first < keys.end; first += Cache::kPageKeys) {
      const char* page = consumer.take_page();
      MEGALOOM_NO_UNROLL
      for (; mine < least(first + Cache::kPageKeys, keys.end); mine += kConsumerWarps * kBlockKeys) {
        // Rows from this step's on were not loaded. They all read this step's key and value.
        const auto row = [&](int key, int part) -> const char* {
          return mine + key < position ? page + (part * Cache::kPageKeys + mine - first + key) * Cache::kRowBytes
                                       : memory.heads[kGroup + part];
        };
        softmax.attend([&](int key) { return row(key, 0); }, [&](int key) { return row(key, 1); },
                       [&](int /*half*/, int key) { return mine + key < keys.end; });
      }
      consumer.release_page(softmax.lane());
    }
    softmax.publish(memory.sums[warp]);
    sync_consumers();

    for (int item = thread_index(); item < kGroup * kDim / 2; item += kConsumers) {
      const int head = consumer.at(1) * kGroup + item / (kDim / 2);
      Running::template join<Config::kSplit>(memory.sums, kConsumerWarps, item / (kDim / 2), item % (kDim / 2) * 2,
                                             consumer.row(Prepare::kOutput, consumer.token()),
                                             head * splits(consumer) + consumer.at(2));
    }
  }

 private:
  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kGroup = Config::kGroup;
  using Cache = CacheHead<Config>;
  using Prepare = Heads<Config>;
  using Running = Softmax<kDim, kGroup>;

  struct Scratch {
    alignas(16) char heads[kGroup + 2][Cache::kRowBytes];  ///< the queries, then this step's key and value
    alignas(16) Running::Sums sums[kConsumerWarps];
  };

  static MEGALOOM_DEVICE int splits(const TaskView& task) { return Config::kSplit ? task.argument() : 1; }

  static MEGALOOM_DEVICE KeyRange keys_of(const TaskView& task, int position) {
    return KeyRange::of<Config::kWindow>(position, position, task.at(2), splits(task));
  }

  /// Every split needs the queries. The first also appends the key and the value.
  static MEGALOOM_DEVICE void receive_heads(Consumer& consumer, int position) {
    const typename Prepare::Angles angles(consumer, position);
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < kGroup + 2; first += kConsumers / Prepare::kLanes) {
      const int index = first + thread_index() / Prepare::kLanes;
      const bool is_query = index < kGroup;
      const typename Prepare::Job job = {is_query ? Prepare::kQuery : Prepare::kKey + index - kGroup,
                                         is_query ? consumer.at(1) * kGroup + index : consumer.at(1),
                                         !is_query && consumer.at(2) == 0};
      const Prepare head(consumer, job, position);
      Words<2> halves[2];
      Prepare::receive(consumer, job, halves);
      head.finish(angles, halves, [index](int offset, Words<2> piece) {
        *reinterpret_cast<Words<2>*>(scratch<Scratch>().heads[index] + offset) = piece;
      });
    }
  }
};

}  // namespace megaloom::device
