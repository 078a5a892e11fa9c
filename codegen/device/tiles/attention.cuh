#pragma once

// A task attends one token's query heads of one KV head. The loader streams earlier keys and values like weights; this
// step's come as a payload, as do those of a chunk's earlier tokens. Each warp takes every eighth block of keys, and
// the warps meet once to join their results.
//
// The tile has two grids, and the real length decides between them. A short context is attended by the final grid, and
// the grid of splits stays idle. A long one is divided among the splits, and the final grid merges their parts.

#include "codegen/device/tiles/parts/heads.cuh"
#include "codegen/device/tiles/parts/merge.cuh"
#include "codegen/device/tiles/parts/softmax.cuh"

namespace megaloom::device {

template <class Config>
class Attention {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    const auto [place, earlier, splits, attends, keys] = Share(loader, loader.at(0));
    if (!attends) return;
    Prepare::prefetch(loader);
    const Cache cache = {place.sequence, loader.at(1), Prepare::kStrides};
    cache.stream(loader, loader.row(Prepare::kKeyCache), loader.row(Prepare::kValueCache), keys,
                 place.position - earlier, [](int /*end*/) {});
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const Share share(consumer, consumer.token());
    if (share.attends) return attend(consumer, share);
    if (!is_final(consumer)) return;
    Parts::run(
        consumer, Prepare::kParts, kGroup, share.splits, [&](int row) { return parts_of(consumer, row); },
        [&](int row) { return output_of(consumer, row); });
    if (consumer.is_polled(Prepare::kParts)) poison_parts(consumer, share.splits);
  }

 private:
  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kGroup = Config::kGroup;
  using Cache = CacheHead<Config>;
  using Parts = Merge<kDim, kGroup>;
  using Prepare = Heads<Config>;
  using Running = Softmax<kDim, kGroup, Config::kFp8Cache, Config::kSlices>;
  static constexpr int kTeams = kConsumerWarps / Config::kSlices;  // that take turns at the blocks of keys
  static constexpr int kJoinRounds = ceil_div(kGroup * kDim / 2, kConsumers);

  struct Scratch {
    alignas(16) char heads[kGroup + 2 * Config::kChunk]
                          [2 * kDim];  ///< the queries, then this step's keys and values, latest first
    alignas(16) Running::Sums sums[kTeams];
  };

  static MEGALOOM_DEVICE bool is_final(const TaskView& task) { return task.row(Prepare::kOutput) != nullptr; }
  static MEGALOOM_DEVICE int most_splits(const TaskView& task) { return task.argument(0) / 256; }

  /// As AttentionSplits::at does on the host.
  static MEGALOOM_DEVICE int splits_for(const TaskView& task, int keys) {
    if (const int tuned_keys = task.argument(1); 2 * keys > tuned_keys && keys < 2 * tuned_keys)
      return task.argument(0) % 256;
    return keys <= Config::kUnsplitKeys ? 1 : least(most_splits(task), ceil_div(keys, Config::kSplitKeys));
  }

  /// Of the same sequence, in this step.
  static MEGALOOM_DEVICE int earlier_tokens(const TaskView& task, int token) {
    int earlier = 0;
    while (Config::kChunk > 1 && earlier < token &&
           task.place(token - earlier).follows(task.place(token - earlier - 1)))
      ++earlier;
    return earlier;
  }

  struct Share {
    MEGALOOM_DEVICE Share(const TaskView& task, int token)
        : place(task.place(token)),
          earlier(earlier_tokens(task, token)),
          splits(
              splits_for(task, Config::kWindow == 0 ? place.position + 1 : least(place.position + 1, Config::kWindow))),
          attends(splits == 1 ? is_final(task) : !is_final(task) && task.at(2) < splits) {
      if (attends) keys = KeyRange::of<Config::kWindow>(place.position, place.position, task.at(2), splits);
    }

    Place place;
    int earlier;
    int splits;
    bool attends;
    KeyRange keys = {};
  };

  static MEGALOOM_DEVICE char* output_of(const Consumer& consumer, int row) {
    return consumer.row(Prepare::kOutput, consumer.token()) + (consumer.at(1) * kGroup + row) * 2 * kDim;
  }
  static MEGALOOM_DEVICE char* parts_of(const Consumer& consumer, int row) {
    return consumer.row(Prepare::kParts, consumer.token()) +
           (consumer.at(1) * kGroup + row) * most_splits(consumer) * Parts::kPartBytes;
  }

  /// For their next use. To sweep all that the longest context could write, at every step, would crowd L2.
  static MEGALOOM_DEVICE void poison_parts(const Consumer& consumer, int splits) {
    sync_consumers();
    MEGALOOM_NO_UNROLL
    for (int row = 0; row < kGroup; ++row) {
      auto* vectors = reinterpret_cast<Words<4>*>(parts_of(consumer, row));
      MEGALOOM_NO_UNROLL
      for (int i = thread_index(); i < splits * Parts::kPartBytes / 16; i += kConsumers)
        vectors[i] = {kPoison, kPoison, kPoison, kPoison};
    }
  }

  static MEGALOOM_DEVICE void attend(Consumer& consumer, const Share& share) {
    const int position = share.place.position;
    const KeyRange keys = share.keys;
    const auto scales = scales_at<Config>(consumer.row(Prepare::kScales));
    const int team = thread_index() / 32 / Config::kSlices;
    const auto sinks = Sinks::of<Config>(consumer.row(Prepare::kSinks), team == 0 && consumer.at(2) == 0,
                                         [&](int row) { return consumer.at(1) * kGroup + least(row, kGroup - 1); });
    receive_heads(consumer, share);
    Words<1> gates[kJoinRounds];
    const auto gate_at = [first = consumer.at(1) * kGroup * 2 * kDim](int round) {
      const int item = round * kConsumers + thread_index();
      return item < kGroup * kDim / 2 ? first + 4 * item : -1;
    };
    if constexpr (Config::kGated) Consumer::request(consumer.row(Prepare::kGate, consumer.token()), gates, gate_at);
    sync_consumers();

    auto& memory = scratch<Scratch>();
    Running softmax([&](int row) { return row < kGroup ? memory.heads[row] : nullptr; }, scales);
    if constexpr (Config::kSinks) softmax.begin_with(sinks);
    int mine = keys.begin + team * kBlockKeys;
    for (int first = keys.begin; first < keys.end; first += Cache::kPageKeys) {
      const char* page = consumer.take_page();
      MEGALOOM_NO_UNROLL
      for (; mine < least(first + Cache::kPageKeys, keys.end); mine += kTeams * kBlockKeys) {
        // This step's rows were not loaded. Those past the token's own read that one.
        const auto row = [&](int key, int part) -> const char* {
          const int age = position - mine - key;
          return age > share.earlier ? page + (part * Cache::kPageKeys + mine - first + key) * Cache::kRowBytes
                                     : memory.heads[kGroup + 2 * (Config::kChunk > 1 ? greatest(age, 0) : 0) + part];
        };
        softmax.attend([&](int key) { return row(key, 0); }, [&](int key) { return row(key, 1); },
                       [&](int /*half*/, int key) { return mine + key < keys.end; });
      }
      consumer.release_page(softmax.lane());
    }
    softmax.publish(memory.sums[team]);
    if constexpr (Config::kGated)
      consumer.collect(Prepare::kGate, consumer.row(Prepare::kGate, consumer.token()), gates, gate_at, true);
    sync_consumers();

    for (int item = thread_index(); item < kGroup * kDim / 2; item += kConsumers) {
      const int row = item / (kDim / 2);
      const int dim = item % (kDim / 2) * 2;
      OutputGates own;
      if constexpr (Config::kGated) {
        own = OutputGates::of(gates[0]);
        rotate(gates);
      }
      if (share.splits == 1) {
        Running::template join<false>(memory.sums, kTeams, row, dim, output_of(consumer, row), 0, own);
      } else {
        Running::template join<true>(memory.sums, kTeams, row, dim, parts_of(consumer, row), consumer.at(2), own);
      }
    }
  }

  /// Every split needs the queries. The first also appends the key and the value.
  static MEGALOOM_DEVICE void receive_heads(Consumer& consumer, const Share& share) {
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < kGroup + 2 + 2 * share.earlier; first += kConsumers / Prepare::kLanes) {
      const int index = first + thread_index() / Prepare::kLanes;
      const bool is_query = index < kGroup;
      const int age = is_query ? 0 : least((index - kGroup) / 2, share.earlier);
      const typename Prepare::Angles angles(consumer, share.place.position - age);
      const typename Prepare::Job job = {is_query ? Prepare::kQuery : Prepare::kKey + index - kGroup - 2 * age,
                                         is_query ? consumer.at(1) * kGroup + index : consumer.at(1),
                                         !is_query && age == 0 && consumer.at(2) == 0};
      const Prepare head(consumer, job, share.place);
      typename Prepare::Pieces pieces;
      Prepare::receive(consumer, job, consumer.token() - age, pieces);
      head.finish(angles, pieces, scratch<Scratch>().heads[0] + index * 2 * kDim);
    }
  }
};

}  // namespace megaloom::device
