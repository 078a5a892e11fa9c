#pragma once

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/kv_cache.cuh"
#include "codegen/device/tiles/parts/norm.cuh"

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
    kScales,  // this and the next two, only where a model has them
    kSinks = kScales + (Config::kFp8Cache ? 1 : 0),
    kGate = kSinks + (Config::kSinks ? 1 : 0),
    kStrides = kGate + (Config::kGated ? 1 : 0)
  };

  static constexpr int kDim = Config::kHeadDim;
  /// Threads to a head. Each takes pieces of 4 values, in pairs that rotate together.
  static constexpr int kLanes = kDim <= 64 ? 8 : (kDim <= 128 ? 16 : 32);
  static constexpr int kPairs = ceil_div(kDim, 256);
  using Pieces = Words<2>[2 * kPairs];
  static_assert(kDim % 8 == 0 && (kDim <= 256 || kDim == 512));

  static MEGALOOM_DEVICE void prefetch(Loader& loader) {
    if constexpr (Config::kFp8Cache) prefetch_l2(loader.row(kScales), 16);
    if constexpr (Config::kSinks) prefetch_l2(loader.row(kSinks), round_up(4 * Config::kKvHeads * Config::kGroup, 16));
    if constexpr (Config::kNorm) {
      prefetch_l2(loader.row(kQueryGain), 2 * kDim);
      prefetch_l2(loader.row(kKeyGain), 2 * kDim);
    }
  }

  struct Job {
    int operand;  ///< kQuery, kKey or kValue; anything later for a thread with no head
    int head;
    bool appends;

    [[nodiscard]] MEGALOOM_DEVICE bool is_active() const { return operand <= kValue && first_of(0) < kDim; }
  };

  /// This thread's rotation, which is the same for every head of a token.
  struct Angles {
    MEGALOOM_DEVICE Angles(const Consumer& consumer, int position) {
      if constexpr (Config::kGrowth != 0)
        growth += Config::kGrowth * logarithm(static_cast<float>(1 + position / Config::kGrowthPeriod));
      MEGALOOM_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        MEGALOOM_UNROLL
        for (float& cosine : cosines[pair]) cosine = 1;
        if (!Config::kRope || !rotates(pair)) continue;
        const Words<4> frequencies = load_constant<4>(consumer.row(kFrequencies) + 2 * first_of(pair));
        MEGALOOM_UNROLL
        for (int i = 0; i < 4; ++i) {
          sine_cosine(as_float(frequencies.word[i]) * static_cast<float>(position), sines[pair][i], cosines[pair][i]);
          sines[pair][i] *= Config::kRopeScale;
          cosines[pair][i] *= Config::kRopeScale;
        }
      }
    }

    float sines[kPairs][4] = {};
    float cosines[kPairs][4];
    float growth = 1;  ///< of its queries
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
      const char* gain = consumer.row(job.operand == kQuery ? kQueryGain : kKeyGain);
      MEGALOOM_UNROLL
      for (int piece = 0; piece < 2 * kPairs; ++piece) gains_[piece] = load_constant<2>(gain + offset(piece));
    }
  }

  /// To another head of the token: from a query to a query, or from a key to a key or a value.
  MEGALOOM_DEVICE void move_on_to(Job job) { job_ = job; }

  static MEGALOOM_DEVICE void receive(Consumer& consumer, Job job, int token, Pieces& pieces) {
    const int operand = least(job.operand, kValue);
    consumer.receive(operand, consumer.row(operand, token) + job.head * 2 * kDim, pieces,
                     [is_active = job.is_active()](int piece) { return is_active ? offset(piece) : -1; });
  }

  /// The same where heads may still be the splits of a product, which cannot be polled.
  static MEGALOOM_DEVICE void add_up(const Consumer& consumer, Job job, int token, Pieces& pieces) {
    constexpr int kCount = 2 * kPairs;
    const char* head = consumer.row(least(job.operand, kValue), token) + job.head * 2 * kDim;
    Words<2> parts[kCount * Config::kParts];
    Consumer::request(head, parts, [is_active = job.is_active()](int piece) {
      return is_active ? offset(piece % kCount) + piece / kCount * Config::kPartBytes : -1;
    });
    float sums[4 * kCount] = {};
    MEGALOOM_UNROLL
    for (int i = 0; i < 4 * kCount * Config::kParts; ++i) sums[i % (4 * kCount)] += bf16_at(parts[i / 4], i % 4);
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kCount; ++i) pieces[i / 2].word[i % 2] = pack_bf16(sums[2 * i], sums[2 * i + 1]);
  }

  /// Whole warps call this. Unless `copy` is null, it gets the result too: keys and values as the cache has them.
  MEGALOOM_DEVICE void finish(const Angles& angles, const Pieces& pieces, char* copy) const {
    const bool is_value = job_.operand == kValue;
    float values[2 * kPairs][4];
    float squares = 0;
    MEGALOOM_UNROLL
    for (int i = 0; i < 8 * kPairs; ++i) {
      values[i / 4][i % 4] = bf16_at(pieces[i / 4], i % 4);
      squares += values[i / 4][i % 4] * values[i / 4][i % 4];
    }
    if constexpr (Config::kNorm || kValueNorm) normalize(values, squares);
    if (!job_.is_active()) return;
    char* const cache_row = consumer_.row(is_value ? kValueCache : kKeyCache) +
                            CacheHead<Config>{0, job_.head, kStrides}.offset(consumer_, page_, position_);
    MEGALOOM_UNROLL
    for (int piece = 0; piece < 2 * kPairs; ++piece) {
      float rotated[4];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        const float own = values[piece][i];
        const float other = piece % 2 == 0 ? -values[piece ^ 1][i] : values[piece ^ 1][i];
        rotated[i] = is_value ? own : own * angles.cosines[piece / 2][i] + other * angles.sines[piece / 2][i];
        if (Config::kGrowth != 0 && job_.operand == kQuery) rotated[i] *= angles.growth;
      }
      if (Config::kFp8Cache && job_.operand != kQuery) {
        const float by = reciprocal(is_value ? scales_.values : scales_.keys);
        put(copy, cache_row, offset(piece) / 2,
            pack_fp8(rotated[0] * by, rotated[1] * by) | pack_fp8(rotated[2] * by, rotated[3] * by) << 16);
      } else {
        put(copy, cache_row, offset(piece),
            Words<2>{pack_bf16(rotated[0], rotated[1]), pack_bf16(rotated[2], rotated[3])});
      }
    }
  }

 private:
  static constexpr bool kValueNorm = Config::kValueEpsilon != 0;

  template <class Piece>
  MEGALOOM_DEVICE void put(char* copy, char* cache_row, int at, Piece piece) const {
    if (copy != nullptr) *reinterpret_cast<Piece*>(copy + at) = piece;
    if (job_.appends && page_ < CacheHead<Config>::table(consumer_).pages)
      *reinterpret_cast<Piece*>(cache_row + at) = piece;
  }

  /// Twice the number of the first value of this thread's pair of pieces.
  static MEGALOOM_DEVICE int first_of(int pair) { return (thread_index() % kLanes + pair * kLanes) * 8; }
  static MEGALOOM_DEVICE bool rotates(int pair) { return first_of(pair) < Config::kRotated; }

  /// In bytes. A pair has a piece in either half of the part of a head that rotates, or of the rest.
  static MEGALOOM_DEVICE int offset(int piece) {
    const int first = first_of(piece / 2);
    if (Config::kRotated == kDim || rotates(piece / 2)) return first + piece % 2 * Config::kRotated;
    return first + (piece % 2 == 0 ? Config::kRotated : kDim);
  }

  MEGALOOM_DEVICE void normalize(float (&values)[2 * kPairs][4], float squares) const {
    const bool is_value = job_.operand == kValue;
    const float epsilon = kValueNorm && is_value ? Config::kValueEpsilon : Config::kEpsilon;
    const float scale = reciprocal_root(lane_sum<kLanes>(squares) * (1.0F / kDim) + epsilon);
    MEGALOOM_UNROLL
    for (int i = 0; i < 8 * kPairs; ++i) {
      values[i / 4][i % 4] *=
          is_value ? (kValueNorm ? scale : 1) : (Config::kNorm ? scale * gain_at<Config>(gains_[i / 4], i % 4) : 1);
    }
  }

  const Consumer& consumer_;
  Job job_;
  int position_;
  CacheScales scales_;
  u32 page_ = ~0U;
  Pieces gains_ = {};
};

}  // namespace megaloom::device
