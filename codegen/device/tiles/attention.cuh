#pragma once

// A task attends one token's query heads of one KV head over one split of the context. The heads are the tensor
// core's rows. The loader streams earlier keys and values like weights; this step's come as a payload. Each warp takes
// every eighth block of 16 keys with a running softmax, and the warps meet once to join their results.

#include "codegen/device/worker.cuh"

namespace megaloom::device {

template <class Config>
class Attention {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    if constexpr (Config::kNorm) {
      prefetch_l2(loader.row(kQueryGain), kRowBytes);
      prefetch_l2(loader.row(kKeyGain), kRowBytes);
    }
    const Keys keys(loader);
    for (int first = keys.begin; first < keys.end; first += kPageKeys) {
      const int end = least(least(first + kPageKeys, keys.end), keys.position);
      loader.open_page(2 * (end - first) * kRowBytes);
      for (int key = first; key < end;) {
        const int count = least(end - key, Config::kKvPageTokens - key % Config::kKvPageTokens);
        const u64 offset = cache_offset(loader, key);
        loader.copy((key - first) * kRowBytes, loader.row(kKeyCache) + offset, count * kRowBytes);
        loader.copy((kPageKeys + key - first) * kRowBytes, loader.row(kValueCache) + offset, count * kRowBytes);
        key += count;
      }
      loader.close_page();
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const Keys keys(consumer);
    MEGALOOM_NO_UNROLL
    for (int head = 0; head < kGroup + 2; head += kConsumers / kHeadLanes) {
      receive_head(consumer, head + thread_index() / kHeadLanes, keys.position);
    }
    sync_consumers();

    const int warp = thread_index() / 32;
    Softmax softmax;
    int mine = keys.begin + warp * kBlockKeys;
    for (int first = keys.begin; first < keys.end; first += kPageKeys) {
      const char* page = consumer.take_page();
      MEGALOOM_NO_UNROLL
      for (; mine < least(first + kPageKeys, keys.end); mine += kConsumerWarps * kBlockKeys) {
        softmax.attend(page + (mine - first) * kRowBytes, mine, keys);
      }
      consumer.release_page(softmax.lane());
    }
    softmax.publish(warp);
    sync_consumers();
    join_warps(consumer);
  }

 private:
  enum Operands : unsigned char {
    kOutput,
    kQuery,
    kKey,
    kValue,
    kPositions,
    kKeyCache,
    kValueCache,
    kQueryGain,
    kKeyGain,
    kFrequencies
  };

  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kGroup = Config::kGroup;
  static constexpr int kRowBytes = 2 * kDim;
  static constexpr int kBlockKeys = 16;
  static constexpr int kPageKeys = kPageBytes / (2 * kRowBytes) / kBlockKeys * kBlockKeys;  // keys, then their values
  static constexpr int kHeadLanes = kDim <= 64 ? 8 : (kDim <= 128 ? 16 : 32);  // a lane takes 4 values of each half
  static constexpr int kRowHalves = kGroup <= 8 ? 1 : 2;                       // of the tensor core's 16 rows
  static constexpr float kNoScore = -1e30F;

  static_assert(kDim % 8 == 0 && kDim <= 256 && kPageKeys > 0);

  struct Scratch {
    alignas(16) char heads[kGroup + 2][kRowBytes];  ///< the queries, then this step's key and value
    /// Weighted values, then the largest score and the sum of the weights.
    alignas(16) float sums[kConsumerWarps][kGroup][kDim + 4];
  };

  /// This task's share of its sequence. The last key is this step's own.
  struct Keys {
    explicit MEGALOOM_DEVICE Keys(const TaskView& task)
        : position(task.index(kPositions, task.at(0))),
          first_visible(Config::kWindow == 0 ? 0 : greatest(position + 1 - Config::kWindow, 0)) {
      const int share =
          round_up(ceil_div(position + 1 - first_visible, Config::kSplit ? task.argument() : 1), kBlockKeys);
      begin = first_visible + task.at(2) * share;
      end = least(begin + share, position + 1);
    }

    int position;
    int first_visible;
    int begin;
    int end;
  };

  /// Caches are [page, head, token, dim].
  static MEGALOOM_DEVICE u64 cache_offset(const TaskView& task, int key) {
    const u64 page = task.kv_page(task.at(0), key / Config::kKvPageTokens);
    return ((page * Config::kKvHeads + task.at(1)) * Config::kKvPageTokens + key % Config::kKvPageTokens) * kRowBytes;
  }

  /// Brings one head to shared memory, normalized and rotated. The first split also appends the key and the value.
  static MEGALOOM_DEVICE void receive_head(Consumer& consumer, int head, int position) {
    const int offset = thread_index() % kHeadLanes * 8;
    const bool active = head < kGroup + 2 && offset < kDim;
    const bool is_query = head < kGroup;
    const bool is_value = head > kGroup;
    const bool appends = active && !is_query && consumer.at(2) == 0;

    // Whatever does not depend on the payload comes before the wait for it.
    char* cache_row =
        appends ? consumer.row(is_value ? kValueCache : kKeyCache) + cache_offset(consumer, position) : nullptr;
    Words<2> gains[2] = {};
    float sines[4] = {};
    float cosines[4] = {1, 1, 1, 1};
    if (active && !is_value) {
      if constexpr (Config::kNorm) {
        const char* gain = consumer.row(is_query ? kQueryGain : kKeyGain) + offset;
        gains[0] = load_constant<2>(gain);
        gains[1] = load_constant<2>(gain + kDim);
      }
      if constexpr (Config::kRope) {
        const Words<4> frequencies = load_constant<4>(consumer.row(kFrequencies) + 2 * offset);
        MEGALOOM_UNROLL
        for (int i = 0; i < 4; ++i) {
          sine_cosine(as_float(frequencies.word[i]) * static_cast<float>(position), sines[i], cosines[i]);
          sines[i] *= Config::kRopeScale;
          cosines[i] *= Config::kRopeScale;
        }
      }
    }

    const int operand = is_query ? kQuery : (is_value ? kValue : kKey);
    const int source_head = is_query ? consumer.at(1) * kGroup + head : consumer.at(1);
    Words<2> halves[2];
    consumer.receive(operand, consumer.row(operand, consumer.at(0)) + source_head * kRowBytes, halves,
                     [=](int half) { return active ? offset + half * kDim : -1; });

    float values[2][4];
    float squares = 0;
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) {
      values[i / 4][i % 4] = bf16_at(halves[i / 4], i % 4);
      squares += values[i / 4][i % 4] * values[i / 4][i % 4];
    }
    if constexpr (Config::kNorm) {
      const float scale = reciprocal_root(lane_sum<kHeadLanes>(squares) * (1.0F / kDim) + Config::kEpsilon);
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; ++i) values[i / 4][i % 4] *= is_value ? 1 : scale * bf16_at(gains[i / 4], i % 4);
    }
    if (!active) return;
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      float rotated[4];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        rotated[i] = values[half][i] * cosines[i] + (half == 0 ? -values[1][i] : values[0][i]) * sines[i];
      }
      const Words<2> packed = {pack_bf16(rotated[0], rotated[1]), pack_bf16(rotated[2], rotated[3])};
      *reinterpret_cast<Words<2>*>(scratch<Scratch>().heads[head] + offset + half * kDim) = packed;
      if (appends) store_relaxed(cache_row + offset + half * kDim, packed);
    }
  }

  /// One warp's running softmax. The order of a product's inner dimension is free, and so is that of its columns: both
  /// are chosen so that a lane reads 16 adjacent bytes of a key or a value.
  class Softmax {
   public:
    MEGALOOM_DEVICE Softmax() : lane_(thread_index() % 32) {
      MEGALOOM_UNROLL
      for (int half = 0; half < kRowHalves; ++half) {
        const int head = lane_ / 4 + 8 * half;
        MEGALOOM_UNROLL
        for (int chunk = 0; chunk < kKeyChunks; ++chunk) {
          if (head < kGroup) queries_[half][chunk] = read(scratch<Scratch>().heads[head], 4 * chunk + lane_ % 4);
        }
      }
    }

    [[nodiscard]] MEGALOOM_DEVICE int lane() const { return lane_; }

    MEGALOOM_DEVICE void attend(const char* block, int first, const Keys& keys) {
      // Rows from this step's on were not loaded. They read this step's key and value, which are at least finite.
      const int loaded = keys.position - first;
      float scores[2][4] = {};
      MEGALOOM_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int key = 8 * half + lane_ / 4;
        score(scores[half], key < loaded ? block + key * kRowBytes : scratch<Scratch>().heads[kGroup]);
      }
      const Words<4> weights = weigh(scores, keys.end - first);
      const char* rows[4];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        rows[i] =
            key_of(i) < loaded ? block + (kPageKeys + key_of(i)) * kRowBytes : scratch<Scratch>().heads[kGroup + 1];
      }
      accumulate(weights, rows);
    }

    MEGALOOM_DEVICE void publish(int warp) const {
      MEGALOOM_UNROLL
      for (int half = 0; half < kRowHalves; ++half) {
        const float total = lane_sum<4>(total_[half]);
        if (lane_ / 4 + 8 * half >= kGroup) continue;
        float* row = scratch<Scratch>().sums[warp][lane_ / 4 + 8 * half];
        MEGALOOM_UNROLL
        for (int i = 0; i < 4 * kValueChunks; ++i) {
          const int dim = i / 4 * 64 + lane_ % 4 * 16 + i % 4 * 4;
          Words<4> piece;
          MEGALOOM_UNROLL
          for (int j = 0; j < 4; ++j) piece.word[j] = as_bits(sums_[i / 4][i % 2 * 4 + j][2 * half + i % 4 / 2]);
          if (dim < kDim) *reinterpret_cast<Words<4>*>(row + dim) = piece;
        }
        if (lane_ % 4 == 0) *reinterpret_cast<Words<2>*>(row + kDim) = {as_bits(largest_[half]), as_bits(total)};
      }
    }

   private:
    static constexpr int kKeyChunks = ceil_div(kDim, 32);
    static constexpr int kValueChunks = ceil_div(kDim, 64);

    static MEGALOOM_DEVICE Words<4> read(const char* row, int vector) {
      return kDim % 64 == 0 || 8 * vector < kDim ? reinterpret_cast<const Words<4>*>(row)[vector] : Words<4>{};
    }

    /// The four keys of a block whose scores and values this lane holds.
    [[nodiscard]] MEGALOOM_DEVICE int key_of(int i) const { return i / 2 * 8 + lane_ % 4 * 2 + i % 2; }

    MEGALOOM_DEVICE void score(float (&scores)[4], const char* key_row) const {
      MEGALOOM_UNROLL
      for (int chunk = 0; chunk < kKeyChunks; ++chunk) {
        const Words<4> key = read(key_row, 4 * chunk + lane_ % 4);
        const u32* upper = queries_[0][chunk].word;
        const u32* lower = queries_[1][chunk].word;
        mma(scores, {upper[0], lower[0], upper[1], lower[1]}, key.word[0], key.word[1]);
        mma(scores, {upper[2], lower[2], upper[3], lower[3]}, key.word[2], key.word[3]);
      }
    }

    /// Turns scores into weights, as an A operand, and rescales what came before to the new largest score.
    MEGALOOM_DEVICE Words<4> weigh(const float (&scores)[2][4], int present) {
      const float scale = kLog2E * reciprocal_root(kDim);
      Words<4> packed = {};
      MEGALOOM_UNROLL
      for (int half = 0; half < kRowHalves; ++half) {
        float weights[4];
        float largest = largest_[half];
        MEGALOOM_UNROLL
        for (int i = 0; i < 4; ++i) {
          weights[i] = key_of(i) < present ? scores[i / 2][2 * half + i % 2] * scale : kNoScore;
          largest = maximum(largest, weights[i]);
        }
        largest = lane_max<4>(largest);
        const float shrink = power_of_two(largest_[half] - largest);
        largest_[half] = largest;
        total_[half] *= shrink;
        MEGALOOM_UNROLL
        for (float& weight : weights) {
          weight = power_of_two(weight - largest);
          total_[half] += weight;
        }
        packed.word[half] = pack_bf16(weights[0], weights[1]);
        packed.word[2 + half] = pack_bf16(weights[2], weights[3]);
        MEGALOOM_UNROLL
        for (int i = 0; i < 16 * kValueChunks; ++i) sums_[i / 16][i / 2 % 8][2 * half + i % 2] *= shrink;
      }
      return packed;
    }

    MEGALOOM_DEVICE void accumulate(Words<4> weights, const char* const (&rows)[4]) {
      MEGALOOM_UNROLL
      for (int chunk = 0; chunk < kValueChunks; ++chunk) {
        Words<4> values[4];
        MEGALOOM_UNROLL
        for (int i = 0; i < 4; ++i) values[i] = read(rows[i], 8 * chunk + lane_ / 4);
        MEGALOOM_UNROLL
        for (int i = 0; i < 8; ++i) {
          mma(sums_[chunk][i], weights, pair_halves(values[0].word[i / 2], values[1].word[i / 2], i % 2 == 1),
              pair_halves(values[2].word[i / 2], values[3].word[i / 2], i % 2 == 1));
        }
      }
    }

    int lane_;
    Words<4> queries_[2][kKeyChunks] = {};
    float sums_[kValueChunks][8][4] = {};  ///< column n of product i of a chunk is its dimension 8 n + i
    float largest_[2] = {kNoScore, kNoScore};
    float total_[2] = {};
  };

  static MEGALOOM_DEVICE void join_warps(Consumer& consumer) {
    const auto& sums = scratch<Scratch>().sums;
    for (int item = thread_index(); item < kGroup * kDim / 2; item += kConsumers) {
      const int head = item / (kDim / 2);
      const int dim = item % (kDim / 2) * 2;
      float largest = kNoScore;
      MEGALOOM_UNROLL
      for (const auto& part : sums) largest = maximum(largest, part[head][kDim]);
      float total = 0;
      float pair[2] = {};
      MEGALOOM_UNROLL
      for (const auto& part : sums) {
        const float weight = power_of_two(part[head][kDim] - largest);
        total += weight * part[head][kDim + 1];
        pair[0] += weight * part[head][dim];
        pair[1] += weight * part[head][dim + 1];
      }

      const int output_head = consumer.at(1) * kGroup + head;
      char* output = consumer.row(kOutput, consumer.at(0));
      if constexpr (Config::kSplit) {
        output += (output_head * consumer.argument() + consumer.at(2)) * (kDim + 8) * 4;
        store_relaxed<2>(output + 4 * dim, {as_bits(pair[0]), as_bits(pair[1])});
        if (dim == 0) store_relaxed<2>(output + 4 * kDim, {as_bits(largest), as_bits(total)});
      } else {
        const float scale = reciprocal(total);
        store_relaxed<1>(output + 2 * (output_head * kDim + dim), {pack_bf16(pair[0] * scale, pair[1] * scale)});
      }
    }
  }
};

}  // namespace megaloom::device
