#pragma once

#include "codegen/device/consumer.cuh"
#include "codegen/device/kv_cache.cuh"

namespace megaloom::device {

/// Prepares one token's heads for attention: normalizes and rotates queries and keys, and appends keys and values.
template <class Config>
class Heads {
 public:
  /// Both tiles that use this list their operands so.
  enum Operands : unsigned char {
    kOutput,
    kQuery,
    kKey,
    kValue,
    kPositions,
    kSequences,
    kKeyCache,
    kValueCache,
    kQueryGain,
    kKeyGain,
    kFrequencies
  };

  static constexpr int kDim = Config::kHeadDim;
  /// Threads to a head. Each takes 4 values of either half.
  static constexpr int kLanes = kDim <= 64 ? 8 : (kDim <= 128 ? 16 : 32);
  static_assert(kDim % 8 == 0 && kDim <= 256);

  static MEGALOOM_DEVICE void prefetch(Loader& loader) {
    if constexpr (Config::kNorm) {
      prefetch_l2(loader.row(kQueryGain), 2 * kDim);
      prefetch_l2(loader.row(kKeyGain), 2 * kDim);
    }
  }

  struct Job {
    int operand;  ///< kQuery, kKey or kValue; anything later for a thread with no head
    int head;
    bool appends;
  };

  /// Whole warps call this. `keep(offset, piece)` receives each 8 bytes of the result.
  template <class Keep>
  static MEGALOOM_DEVICE void prepare(Consumer& consumer, Job job, int position, Keep keep) {
    const int offset = thread_index() % kLanes * 8;
    const bool active = job.operand <= kValue && offset < kDim;
    const bool is_value = job.operand == kValue;

    // Whatever does not depend on the payload comes before the wait for it.
    char* cache_row = nullptr;
    if (active && job.appends) {
      const CacheHead<Config> cache = {consumer.index(kSequences, consumer.token()), job.head};
      cache_row = consumer.row(is_value ? kValueCache : kKeyCache) + cache.offset(consumer, position);
    }
    Words<2> gains[2] = {};
    float sines[4] = {};
    float cosines[4] = {1, 1, 1, 1};
    if (active && !is_value) {
      if constexpr (Config::kNorm) {
        const char* gain = consumer.row(job.operand == kQuery ? kQueryGain : kKeyGain) + offset;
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

    const int operand = least(job.operand, kValue);
    Words<2> halves[2];
    consumer.receive(operand, consumer.row(operand, consumer.token()) + job.head * 2 * kDim, halves,
                     [=](int half) { return active ? offset + half * kDim : -1; });

    float values[2][4];
    float squares = 0;
    MEGALOOM_UNROLL
    for (int i = 0; i < 8; ++i) {
      values[i / 4][i % 4] = bf16_at(halves[i / 4], i % 4);
      squares += values[i / 4][i % 4] * values[i / 4][i % 4];
    }
    if constexpr (Config::kNorm) {
      const float scale = reciprocal_root(lane_sum<kLanes>(squares) * (1.0F / kDim) + Config::kEpsilon);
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
      keep(offset + half * kDim, packed);
      if (job.appends) store_relaxed(cache_row + offset + half * kDim, packed);
    }
  }
};

}  // namespace megaloom::device
