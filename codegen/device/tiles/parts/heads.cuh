#pragma once

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/kv_cache.cuh"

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
    kKeyCache,
    kValueCache,
    kQueryGain,
    kKeyGain,
    kFrequencies,
    kParts,
    kScales,  // only of an FP8 cache
    kStrides = kScales + (Config::kFp8Cache ? 1 : 0)
  };

  static constexpr int kDim = Config::kHeadDim;
  /// Threads to a head. Each takes 4 values of either half.
  static constexpr int kLanes = kDim <= 64 ? 8 : (kDim <= 128 ? 16 : 32);
  static_assert(kDim % 8 == 0 && kDim <= 256);

  static MEGALOOM_DEVICE void prefetch(Loader& loader) {
    if constexpr (Config::kFp8Cache) prefetch_l2(loader.row(kScales), 16);
    if constexpr (Config::kNorm) {
      prefetch_l2(loader.row(kQueryGain), 2 * kDim);
      prefetch_l2(loader.row(kKeyGain), 2 * kDim);
    }
  }

  struct Job {
    int operand;  ///< kQuery, kKey or kValue; anything later for a thread with no head
    int head;
    bool appends;

    [[nodiscard]] MEGALOOM_DEVICE bool is_active() const { return operand <= kValue && offset() < kDim; }
  };

  /// This thread's rotation, which is the same for every head of a token.
  struct Angles {
    MEGALOOM_DEVICE Angles(const Consumer& consumer, int position) {
      if (!Config::kRope || offset() >= kDim) return;
      const Words<4> frequencies = load_constant<4>(consumer.row(kFrequencies) + 2 * offset());
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        sine_cosine(as_float(frequencies.word[i]) * static_cast<float>(position), sines[i], cosines[i]);
        sines[i] *= Config::kRopeScale;
        cosines[i] *= Config::kRopeScale;
      }
    }

    float sines[4] = {};
    float cosines[4] = {1, 1, 1, 1};
  };

  /// Does whatever does not depend on the head's values, so it can come before the wait for them.
  MEGALOOM_DEVICE Heads(const Consumer& consumer, Job job, Place place)
      : consumer_(consumer),
        job_(job),
        position_(place.position),
        scales_(CacheScales::at<Config>(consumer.row(kScales))) {
    if (job.is_active() && job.appends && place.position != kPadding)
      page_ = CacheHead<Config>{place.sequence, job.head, kStrides}.page(consumer, place.position);
    if (Config::kNorm && job.is_active() && job.operand != kValue) {
      const char* gain = consumer.row(job.operand == kQuery ? kQueryGain : kKeyGain) + offset();
      gains_[0] = load_constant<2>(gain);
      gains_[1] = load_constant<2>(gain + kDim);
    }
  }

  /// To another head of the token: from a query to a query, or from a key to a key or a value.
  MEGALOOM_DEVICE void move_on_to(Job job) { job_ = job; }

  static MEGALOOM_DEVICE void receive(Consumer& consumer, Job job, int token, Words<2> (&halves)[2]) {
    const int operand = least(job.operand, kValue);
    const int first = job.is_active() ? offset() : -1;
    consumer.receive(operand, consumer.row(operand, token) + job.head * 2 * kDim, halves,
                     [=](int half) { return first >= 0 ? first + half * kDim : -1; });
  }

  /// The same where heads may still be the splits of a product, which cannot be polled.
  static MEGALOOM_DEVICE void add_up(const Consumer& consumer, Job job, int token, Words<2> (&halves)[2]) {
    const char* head = consumer.row(least(job.operand, kValue), token) + job.head * 2 * kDim;
    const int first = job.is_active() ? offset() : -1;
    Words<2> pieces[2 * Config::kParts];
    Consumer::request(head, pieces, [=](int piece) {
      return first >= 0 ? first + piece % 2 * kDim + piece / 2 * Config::kPartBytes : -1;
    });
    float sums[8] = {};
    MEGALOOM_UNROLL
    for (int i = 0; i < 8 * Config::kParts; ++i) sums[i % 8] += bf16_at(pieces[i / 4], i % 4);
    MEGALOOM_UNROLL
    for (int i = 0; i < 4; ++i) halves[i / 2].word[i % 2] = pack_bf16(sums[2 * i], sums[2 * i + 1]);
  }

  /// Whole warps call this. Unless `copy` is null, it gets the result too: keys and values as the cache has them.
  MEGALOOM_DEVICE void finish(const Angles& angles, const Words<2> (&halves)[2], char* copy) const {
    const bool is_value = job_.operand == kValue;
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
      for (int i = 0; i < 8; ++i) values[i / 4][i % 4] *= is_value ? 1 : scale * bf16_at(gains_[i / 4], i % 4);
    }
    if (!job_.is_active()) return;
    char* const cache_row = consumer_.row(is_value ? kValueCache : kKeyCache) +
                            CacheHead<Config>{0, job_.head, kStrides}.offset(consumer_, page_, position_);
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      float rotated[4];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float other = half == 0 ? -values[1][i] : values[0][i];
        rotated[i] = is_value ? values[half][i] : values[half][i] * angles.cosines[i] + other * angles.sines[i];
      }
      if (Config::kFp8Cache && job_.operand != kQuery) {
        const float by = reciprocal(is_value ? scales_.values : scales_.keys);
        put(copy, cache_row, (offset() + half * kDim) / 2,
            pack_fp8(rotated[0] * by, rotated[1] * by) | pack_fp8(rotated[2] * by, rotated[3] * by) << 16);
      } else {
        put(copy, cache_row, offset() + half * kDim,
            Words<2>{pack_bf16(rotated[0], rotated[1]), pack_bf16(rotated[2], rotated[3])});
      }
    }
  }

 private:
  template <class Piece>
  MEGALOOM_DEVICE void put(char* copy, char* cache_row, int at, Piece piece) const {
    if (copy != nullptr) *reinterpret_cast<Piece*>(copy + at) = piece;
    if (job_.appends && page_ < consumer_.launch().cache.pages) *reinterpret_cast<Piece*>(cache_row + at) = piece;
  }

  /// In bytes, within either half of a head.
  static MEGALOOM_DEVICE int offset() { return thread_index() % kLanes * 8; }

  const Consumer& consumer_;
  Job job_;
  int position_;
  CacheScales scales_;
  u32 page_ = ~0U;
  Words<2> gains_[2] = {};
};

}  // namespace megaloom::device
