#pragma once

// An item is all heads of one token over one split of its context, and each task takes its turn at them. A latent is
// both key and value, and too wide for one warp's accumulators. So the warps divide its columns, in runs of 32, and
// read each from the ring once. They meet twice for every round of positions: to add up the scores, and to share their
// weights.

#include "codegen/device/tiles/parts/latents.cuh"
#include "codegen/device/tiles/parts/transpose.cuh"

namespace megaloom::device {

template <class Config>
class LatentAttention {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    if constexpr (Config::kAwaitsCache) {
      loader.await_inputs();
      fence_copy_engine();
    }
    for_each_item(loader, [&](const Item& item) {
      const Cache cache = {item.place.sequence, 0, kStrides};
      const bool is_dense = loader.cache_strides(kStrides).token == kRowBytes;
      MEGALOOM_NO_UNROLL
      for (int first = item.keys.begin; first < item.keys.end; first += kBlockKeys) {
        const int end = greatest(least(least(first + kBlockKeys, item.keys.end), item.stored), first);
        u64 source = cache.source_of(loader, first);
        loader.open_page((end - first) * kRowBytes);
        MEGALOOM_NO_UNROLL
        for (int key = first; key < end;) {
          const int count = is_dense ? least(end - key, Config::kKvPageTokens - key % Config::kKvPageTokens) : 1;
          loader.copy((key - first) * kRowBytes, loader.row(kCache) + source, count * kRowBytes);
          key += count;
          if (key < end) source = cache.source_of(loader, key);
        }
        loader.close_page();
      }
    });
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    for_each_item(consumer, [&](const Item& item) {
      LatentAttention attention(consumer, item);
      MEGALOOM_NO_UNROLL
      for (int first = item.keys.begin; first < item.keys.end; first += kRoundKeys)
        attention.attend(consumer, item, first);
      attention.store(consumer, item);
    });
  }

 private:
  enum Operands : unsigned char { kOutput, kAbsorbed, kQuery, kRows, kCache, kFrequencies, kStrides };

  using Cache = CacheHead<Config>;
  using Shape = Latents<Config>;

  static constexpr int kRowBytes = Cache::kRowBytes;
  static constexpr int kOctets = ceil_div(Config::kHeads, 8);
  static constexpr int kBlocks = kOctets <= 2 || kTradesRegisters ? 2 : 1;  // that the registers hold for a round
  static constexpr int kRoundKeys = kBlocks * kBlockKeys;
  static constexpr int kRunColumns = 32 * kConsumerWarps;                  // of one run of every warp
  static constexpr int kValueRuns = ceil_div(Config::kRank, kRunColumns);  // of a warp
  static constexpr int kRuns = kValueRuns + 1;                             // the last is of the rotated part
  static_assert(kBlockKeys * kRowBytes <= kPageBytes && Shape::kRotated <= kRunColumns);

  struct Scratch {
    float scores[kConsumerWarps][8 * kOctets][32 + 4];
    alignas(16) unsigned short weights[8 * kOctets][32 + 8];
    Words<4> rotated[kOctets][Shape::kRotated];  ///< a part of the queries, for which there are no registers
    float shrinks[8 * kOctets];
    float scales[8 * kOctets];
  };
  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }

  struct Item {
    int token;
    int split;
    Place place;
    KeyRange keys;
    int stored;  ///< positions that come from the cache. The others are this step's rows, and come as a payload
  };

  template <class Visit>
  static MEGALOOM_DEVICE void for_each_item(const TaskView& task, Visit visit) {
    MEGALOOM_NO_UNROLL
    for (int index = task.at(0); index < task.tokens() * Config::kSplits; index += task.argument(0)) {
      const int split = index / task.tokens();
      const int token = index % task.tokens();
      const Place place = task.place(token);
      const int splits = Shape::splits(task, place);
      if (split >= splits) continue;
      int first = token;
      while (!Config::kAwaitsCache && Config::kHasPrompts && first > 0 &&
             task.place(first).follows(task.place(first - 1)))
        --first;
      visit(Item{token, split, place, KeyRange::of<0>(place.position, place.position, split, splits),
                 place.position + (Config::kAwaitsCache ? 1 : first - token)});
    }
  }

  /// In bytes, where this lane's 8 columns of a run lie in a row. Negative if its warp has no such run.
  static MEGALOOM_DEVICE int offset_of(int run) {
    const int own = thread_index() / 32 * 32 + thread_index() % 4 * 8;
    if (run == kValueRuns) return own < Shape::kRotated ? 2 * (Config::kRank + own) : -1;
    const int column = run * kRunColumns + own;
    return Config::kRank % kRunColumns == 0 || column < Config::kRank ? 2 * column : -1;
  }

  /// Heads are the tensor core's columns, and positions its rows.
  MEGALOOM_DEVICE LatentAttention(Consumer& consumer, const Item& item) : lane_(thread_index() % 32) {
    const auto head_of = [&](int octet) { return 8 * octet + lane_ / 4 < Config::kHeads ? 8 * octet + lane_ / 4 : -1; };
    if (const int offset = offset_of(kValueRuns) - 2 * Config::kRank; offset >= 0) {
      const typename Shape::Angles angles(consumer.row(kFrequencies), offset / 16, item.place.position);
      Words<4> pairs[kOctets];
      consumer.receive(kQuery, consumer.row(kQuery, item.token) + 2 * Config::kPlainDim + offset, pairs,
                       [&](int octet) { return head_of(octet) * Shape::kQueryBytes; });
      MEGALOOM_UNROLL
      for (int octet = 0; octet < kOctets; ++octet)
        memory().rotated[octet][thread_index()] = angles.rotated(pairs[octet]);
    }
    consumer.receive(kAbsorbed, consumer.row(kAbsorbed, item.token), absorbed_, [&](int i) {
      const int offset = offset_of(i / kOctets);
      return offset < 0 ? -1 : head_of(i % kOctets) * 2 * Config::kRank + offset;
    });
    MEGALOOM_UNROLL
    for (float& largest : largest_) largest = Shape::kNoWeight;
  }

  /// This lane's columns of two positions of a block, which are 8 apart. Those past the end repeat the last.
  using Block = Words<4>[2 * kRuns];

  MEGALOOM_DEVICE void take_block(Consumer& consumer, const Item& item, int first, Block& block) const {
    const auto key_of = [&](int i) { return least(first + lane_ / 4 + i % 2 * 8, item.keys.end - 1); };
    const bool has_new_rows = !Config::kAwaitsCache && least(first + kBlockKeys, item.keys.end) > item.stored;
    if (has_new_rows) {
      consumer.receive(
          kRows, consumer.row(kRows), block,
          [&](int i) {
            const int token = item.token - (item.place.position - key_of(i));
            const bool is_new = key_of(i) >= item.stored && offset_of(i / 2) >= 0;
            return is_new ? token * static_cast<int>(consumer.stride(kRows)) + offset_of(i / 2) : -1;
          },
          true);
    }
    const char* page = consumer.take_page();
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kRuns; ++i) {
      if (offset_of(i / 2) >= 0 && (!has_new_rows || key_of(i) < item.stored))
        block[i] = *reinterpret_cast<const Words<4>*>(page + (key_of(i) - first) * kRowBytes + offset_of(i / 2));
    }
    consumer.release_page(lane_);
  }

  MEGALOOM_DEVICE void score(const Block& block, int first_key) const {
    MEGALOOM_UNROLL
    for (int octet = 0; octet < kOctets; ++octet) {
      float scores[4] = {};
      MEGALOOM_UNROLL
      for (int run = 0; run < kRuns; ++run) {
        if (offset_of(run) < 0) continue;
        const Words<4> query =
            run < kValueRuns ? absorbed_[run % kValueRuns * kOctets + octet] : memory().rotated[octet][thread_index()];
        const u32* upper = block[2 * run].word;
        const u32* lower = block[2 * run + 1].word;
        mma(scores, {upper[0], lower[0], upper[1], lower[1]}, query.word[0], query.word[1]);
        mma(scores, {upper[2], lower[2], upper[3], lower[3]}, query.word[2], query.word[3]);
      }
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i)
        memory().scores[thread_index() / 32][8 * octet + 2 * (lane_ % 4) + i % 2][first_key + lane_ / 4 + i / 2 * 8] =
            scores[i];
    }
  }

  /// A warp keeps the running softmax of one head of each octet, with a lane for each position.
  MEGALOOM_DEVICE void weigh(int keys) {
    MEGALOOM_UNROLL
    for (int octet = 0; octet < kOctets; ++octet) {
      const int head = 8 * octet + thread_index() / 32;
      float score = 0;
      MEGALOOM_UNROLL
      for (const auto& of_warp : memory().scores) score += of_warp[head][lane_];
      score = lane_ < keys ? score * (Config::kScale * kLog2E) : 2 * Shape::kNoWeight;
      const float largest = maximum(largest_[octet], lane_max(score));
      const float shrink = power_of_two(largest_[octet] - largest);
      const float weight = power_of_two(score - largest);
      largest_[octet] = largest;
      totals_[octet] = totals_[octet] * shrink + weight;
      memory().weights[head][lane_] = static_cast<unsigned short>(pack_bf16(weight, 0));
      if (lane_ == 0) memory().shrinks[head] = shrink;
    }
  }

  MEGALOOM_DEVICE void accumulate(const Block& block, int first_key) {
    Words<2> weights[kOctets];
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kOctets; ++i) {
      const unsigned short* pair = &memory().weights[i / 2 * 8 + lane_ / 4][first_key + i % 2 * 8 + 2 * (lane_ % 4)];
      weights[i / 2].word[i % 2] = pair[0] | u32{pair[1]} << 16;
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kValueRuns; ++i) {
      const auto by_column = [&](int half) {
        const u32* words = block[i / 2 * 2 + half].word + i % 2 * 2;
        return transposed(words[0], words[1], lane_);
      };
      const Words<2> upper = by_column(0);
      const Words<2> lower = by_column(1);
      MEGALOOM_UNROLL
      for (int octet = 0; octet < kOctets; ++octet) {
        mma(sums_[octet][i], {upper.word[0], upper.word[1], lower.word[0], lower.word[1]}, weights[octet].word[0],
            weights[octet].word[1]);
      }
    }
  }

  MEGALOOM_DEVICE void scale_heads(const float* factors) {
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kOctets; ++i) {
      const float factor = factors[i / 2 * 8 + 2 * (lane_ % 4) + i % 2];
      MEGALOOM_UNROLL
      for (int j = 0; j < 4 * kValueRuns; ++j) sums_[i / 2][j / 2][j % 2 * 2 + i % 2] *= factor;
    }
  }

  MEGALOOM_DEVICE void attend(Consumer& consumer, const Item& item, int first) {
    const int keys = least(item.keys.end - first, kRoundKeys);
    Block blocks[kBlocks] = {};
    MEGALOOM_UNROLL
    for (int i = 0; i < kBlocks; ++i) {
      if (i * kBlockKeys >= keys) continue;
      take_block(consumer, item, first + i * kBlockKeys, blocks[i]);
      score(blocks[i], i * kBlockKeys);
    }
    sync_consumers();
    weigh(keys);
    sync_consumers();
    scale_heads(memory().shrinks);
    MEGALOOM_UNROLL
    for (int i = 0; i < kBlocks; ++i) {
      if (i * kBlockKeys < keys) accumulate(blocks[i], i * kBlockKeys);
    }
  }

  MEGALOOM_DEVICE void store(const Consumer& consumer, const Item& item) {
    const auto part_of = [&](int head) {
      return consumer.row(kOutput, item.token) + (head * Config::kSplits + item.split) * Shape::kPartBytes;
    };
    if (item.keys.begin >= item.keys.end) sync_consumers();  // the last item's scales have been read
    MEGALOOM_UNROLL
    for (int octet = 0; octet < kOctets; ++octet) {
      const int head = 8 * octet + thread_index() / 32;
      const float total = lane_sum(totals_[octet]);
      if (lane_ != 0) continue;
      memory().scales[head] = total == 0 ? 0 : reciprocal(total);
      const float weight = total == 0 ? Shape::kNoWeight : largest_[octet] + kLog2E * logarithm(total);
      if (head < Config::kHeads) store_relaxed<1>(part_of(head) + 2 * Config::kRank, {as_bits(weight)});
    }
    sync_consumers();
    scale_heads(memory().scales);
    MEGALOOM_UNROLL
    for (int i = 0; i < kOctets * kValueRuns; ++i) {
      const int head = i / kValueRuns * 8 + lane_ / 4;
      const auto by_head = [&](int half) {
        const float* sums = sums_[i / kValueRuns][i % kValueRuns * 2 + half];
        return transposed(pack_bf16(sums[0], sums[1]), pack_bf16(sums[2], sums[3]), lane_);
      };
      const Words<2> low = by_head(0);
      const Words<2> high = by_head(1);
      if (head < Config::kHeads && offset_of(i % kValueRuns) >= 0)
        store_relaxed<4>(part_of(head) + offset_of(i % kValueRuns),
                         {low.word[0], low.word[1], high.word[0], high.word[1]});
    }
  }

  int lane_;
  Words<4> absorbed_[kValueRuns * kOctets];
  float sums_[kOctets][2 * kValueRuns][4] = {};  ///< 16 columns by 8 heads each
  float largest_[kOctets];
  float totals_[kOctets] = {};
};

}  // namespace megaloom::device
