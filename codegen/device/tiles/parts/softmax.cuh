#pragma once

#include "codegen/device/runtime/codes.cuh"
#include "codegen/device/tiles/parts/functions.cuh"
#include "codegen/device/tiles/parts/kv_cache.cuh"

namespace megaloom::device {

constexpr float kNoScore = -1e30F;

/// For the two rows of which a lane holds a part: the score of one more key, whose value is zero.
struct Sinks {
  /// `head_of(row)` is that row's index in `all`.
  template <class Config, class HeadOf>
  static MEGALOOM_DEVICE Sinks of(const char* all, bool are_own, HeadOf head_of) {
    Sinks sinks;
    MEGALOOM_UNROLL
    for (int half = 0; Config::kSinks && half < 2; ++half) {
      if (!are_own) continue;
      sinks.scores[half] = as_float(load_constant<1>(all + 4 * head_of(thread_index() % 32 / 4 + 8 * half)).word[0]);
      sinks.weight = thread_index() % 4 == 0 ? 1 : 0;
    }
    return sinks;
  }

  /// Makes a running softmax begin with them.
  MEGALOOM_DEVICE void begin(float (&largest)[2], float (&totals)[2]) const {
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      largest[half] = maximum(scores[half] * kLog2E, kNoScore);
      totals[half] = weight;
    }
  }

  float scores[2] = {kNoScore, kNoScore};
  float weight = 0;  ///< a row's four lanes add theirs up
};

/// What multiplies two neighbouring values of a result. It may multiply each split's part alike.
struct OutputGates {
  static MEGALOOM_DEVICE OutputGates of(Words<1> pair) {
    return {functions::sigmoid(bf16_at(pair, 0)), functions::sigmoid(bf16_at(pair, 1))};
  }

  float low = 1;
  float high = 1;
};

/// The scales of an attention's cache, with its factor of the scores.
template <class Config>
MEGALOOM_DEVICE CacheScales scales_at(const char* address) {
  CacheScales scales = CacheScales::at<Config>(address);
  scales.keys *= Config::kScoreFactor;
  return scales;
}

struct SameScore {
  MEGALOOM_DEVICE float operator()(int /*half*/, int /*key*/, float score) const { return score; }
};

/// One warp's running softmax over blocks of 16 keys, for `kRows` queries: the tensor core's rows. The order of a
/// product's inner dimension is free, and so is that of its columns. Both are chosen so that a lane reads 8 adjacent
/// elements of a key or a value. With several slices, so many neighbouring warps take the same keys, and each a part of
/// their values.
template <int kDim, int kRows, bool kFp8 = false, int kSlices = 1>
class Softmax {
 public:
  /// A query's result: weighted values, then the largest score and the sum of the weights.
  using Sums = float[kRows][kDim + 2];

  /// `query_of(row)` is that query's address, or null for a row that is not in use.
  template <class QueryOf>
  explicit MEGALOOM_DEVICE Softmax(QueryOf query_of, CacheScales scales = {})
      : lane_(thread_index() % 32), scales_{scales.keys * kGain, scales.values * kGain} {
    if constexpr (!kHoldsQueries) query_ = query_of(row(0));
    MEGALOOM_UNROLL
    for (int half = 0; kHoldsQueries && half < kHalves; ++half) {
      const char* query = query_of(row(half));
      MEGALOOM_UNROLL
      for (int chunk = 0; chunk < kKeyChunks; ++chunk) {
        if (query != nullptr) queries_[half][chunk] = read_stored<Words<4>>(query, 4 * chunk + lane_ % 4);
        amplify(queries_[half][chunk]);
      }
    }
  }

  MEGALOOM_DEVICE void begin_with(const Sinks& sinks) { sinks.begin(largest_, total_); }

  [[nodiscard]] MEGALOOM_DEVICE int lane() const { return lane_; }
  /// This lane holds a part of two rows.
  [[nodiscard]] MEGALOOM_DEVICE int row(int half) const { return lane_ / 4 + 8 * half; }
  /// The four keys of a block whose scores and values this lane holds.
  [[nodiscard]] MEGALOOM_DEVICE int own_key(int i) const { return i / 2 * 8 + lane_ % 4 * 2 + i % 2; }

  /// `key_of(i)` and `value_of(i)` are readable addresses, even where `sees(half, i)` is false. A NaN or an infinity
  /// among the values also reaches the rows that do not see it, unless the whole warp says `has_nonfinite`.
  /// `change(half, i, score)` gives what counts in place of the scaled score of `own_key(i)`, in base 2.
  template <class KeyOf, class ValueOf, class Sees, class Change = SameScore>
  MEGALOOM_DEVICE void attend(KeyOf key_of, ValueOf value_of, Sees sees, bool has_nonfinite = false,
                              Change change = {}) {
    float scores[2][4] = {};
    if constexpr (kHoldsQueries) {
      score(scores[0], key_of(row(0)));
      score(scores[1], key_of(row(1)));
    } else {
      score_again(scores, {key_of(row(0)), key_of(row(1))});
    }
    const Words<4> weights = weigh(scores, sees, change);
    if (has_nonfinite) [[unlikely]] {
      accumulate_seen(weights, value_of, sees);
      return;
    }
    const char* const rows[4] = {value_of(own_key(0)), value_of(own_key(1)), value_of(own_key(2)),
                                 value_of(own_key(3))};
    accumulate(weights, rows);
  }

  MEGALOOM_DEVICE void publish(Sums& sums, int rows = kRows) const {
    MEGALOOM_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const float total = lane_sum<4>(total_[half]);
      if (row(half) >= rows) continue;
      float* out = sums[row(half)];
      MEGALOOM_UNROLL
      for (int i = 0; i < 16 * kValueChunks; i += 2) {
        const int dim = first_dim() + i / 16 * 64 + lane_ % 4 * 16 + i % 16;
        const auto value = [&](int j) { return as_bits(sum_at(j / 16, j % 8, half, j % 16 / 8) * scales_.values); };
        if (dim < kDim) *reinterpret_cast<Words<2>*>(out + dim) = {value(i), value(i + 1)};
      }
      if (lane_ % 4 == 0 && first_dim() == 0)
        *reinterpret_cast<Words<2>*>(out + kDim) = {as_bits(largest_[half]), as_bits(total)};
    }
  }

  /// For a warp that has seen all keys: stores each finished row at `row_of(row)`, unless that is null.
  template <class RowOf>
  MEGALOOM_DEVICE void store(RowOf row_of) const {
    MEGALOOM_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      const float scale = reciprocal(lane_sum<4>(total_[half])) * scales_.values;
      char* const out = row_of(row(half));
      MEGALOOM_UNROLL
      for (int i = 0; i < 2 * kValueChunks; ++i) {
        const int dim = first_dim() + i / 2 * 64 + lane_ % 4 * 16 + i % 2 * 8;
        const auto value = [&](int j) { return sum_at(i / 2, j, half, i % 2) * scale; };
        Words<4> piece;
        MEGALOOM_UNROLL
        for (int j = 0; j < 4; ++j) piece.word[j] = pack_bf16(value(2 * j), value(2 * j + 1));
        if (out != nullptr && dim < kDim) store_relaxed(out + 2 * dim, piece);
      }
    }
  }

  /// Joins some warps' results for two dimensions of a row, and stores them as head `head` of `output`: finished, or
  /// as one split's part for Merge.
  template <bool kSplit>
  static MEGALOOM_DEVICE void join(const Sums* parts, int count, int row, int dim, char* output, int head,
                                   OutputGates gates = {}) {
    float largest = kNoScore;
    MEGALOOM_UNROLL
    for (int part = 0; part < kConsumerWarps; ++part) {
      if (part < count) largest = maximum(largest, parts[part][row][kDim]);
    }
    float total = 0;
    float pair[2] = {};
    MEGALOOM_UNROLL
    for (int part = 0; part < kConsumerWarps; ++part) {
      if (part >= count) break;
      const float* sums = parts[part][row];
      const float weight = power_of_two(sums[kDim] - largest);
      total += weight * sums[kDim + 1];
      pair[0] += weight * sums[dim];
      pair[1] += weight * sums[dim + 1];
    }
    pair[0] *= gates.low;
    pair[1] *= gates.high;
    if constexpr (kSplit) {
      output += head * (kDim + 8) * 4;
      store_relaxed<2>(output + 4 * dim, {as_bits(pair[0]), as_bits(pair[1])});
      if (dim == 0) store_relaxed<2>(output + 4 * kDim, {as_bits(largest), as_bits(total)});
    } else {
      const float scale = reciprocal(total);
      store_relaxed<1>(output + 2 * (head * kDim + dim), {pack_bf16(pair[0] * scale, pair[1] * scale)});
    }
  }

 private:
  static constexpr int kHalves = kRows <= 8 ? 1 : 2;
  static constexpr int kKeyChunks = ceil_div(kDim, 32);
  static constexpr int kValueChunks = ceil_div(kDim / kSlices, 64);
  static_assert(kSlices == 1 || kDim % (64 * kSlices) == 0);

  /// Or else they must stay where they are, and are read for every block.
  static constexpr bool kHoldsQueries = kDim <= 256 || kHalves == 2;
  /// Where registers are short, every other chunk takes the tensor core's spare rows of the one before.
  static constexpr int kFold = kSlices > 1 && kHalves == 1 && kValueChunks % 2 == 0 ? 2 : 1;

  MEGALOOM_DEVICE float& sum_at(int chunk, int product, int half, int column) {
    return sums_[chunk / kFold][product][2 * (half + chunk % kFold) + column];
  }
  [[nodiscard]] MEGALOOM_DEVICE float sum_at(int chunk, int product, int half, int column) const {
    return sums_[chunk / kFold][product][2 * (half + chunk % kFold) + column];
  }

  static MEGALOOM_DEVICE int first_dim() { return kSlices == 1 ? 0 : thread_index() / 32 % kSlices * (kDim / kSlices); }

  /// FP8 keys and values are read too small. Queries and weights make up for half of that, and the scales for the rest.
  static constexpr float kGain = kFp8 ? kFp8Gain : 1;

  static MEGALOOM_DEVICE void amplify(Words<4>& pairs) {
    MEGALOOM_UNROLL
    for (int i = 0; kFp8 && i < 4; ++i) pairs.word[i] = multiply_pairs(pairs.word[i], twice(kGain));
  }

  /// Eight elements of a key or a value.
  using Stored = Words<kFp8 ? 2 : 4>;

  template <class Vector>
  static MEGALOOM_DEVICE Vector read_stored(const char* row, int vector) {
    return kDim % 64 == 0 || 8 * vector < kDim ? reinterpret_cast<const Vector*>(row)[vector] : Vector{};
  }
  static MEGALOOM_DEVICE Words<4> read(const char* row, int vector) {
    const auto stored = read_stored<Stored>(row, vector);
    if constexpr (kFp8) {
      const auto [low, high] = stored.word;
      return {fp8_fields(low, 0, 0, 1), fp8_fields(low, 0, 2, 3), fp8_fields(high, 0, 0, 1), fp8_fields(high, 0, 2, 3)};
    } else {
      return stored;
    }
  }
  /// Element `i` of two values.
  static MEGALOOM_DEVICE u32 pair_of(const Stored& first, const Stored& second, int i) {
    if constexpr (kFp8) return fp8_fields(first.word[i / 4], second.word[i / 4], i % 4, 4 + i % 4);
    return pair_halves(first.word[kFp8 ? 0 : i / 2], second.word[kFp8 ? 0 : i / 2], i % 2 == 1);
  }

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

  /// Unrolled whole, its reads would all be started at once, and take more registers than the queries.
  MEGALOOM_DEVICE void score_again(float (&scores)[2][4], const char* const (&key_rows)[2]) const {
    constexpr int kAtOnce = 4;
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < 4 * kKeyChunks; first += 4 * kAtOnce) {
      MEGALOOM_UNROLL
      for (int chunk = 0; chunk < kAtOnce; ++chunk) {
        Words<4> query = query_ != nullptr ? read_stored<Words<4>>(query_, first + 4 * chunk + lane_ % 4) : Words<4>{};
        amplify(query);
        MEGALOOM_UNROLL
        for (int i = 0; i < 2; ++i) {
          const Words<4> key = read(key_rows[i], first + 4 * chunk + lane_ % 4);
          mma(scores[i], {query.word[0], 0, query.word[1], 0}, key.word[0], key.word[1]);
          mma(scores[i], {query.word[2], 0, query.word[3], 0}, key.word[2], key.word[3]);
        }
      }
    }
  }

  /// Turns scores into weights, as an A operand, and rescales what came before to the new largest score.
  template <class Sees, class Change>
  MEGALOOM_DEVICE Words<4> weigh(const float (&scores)[2][4], Sees sees, Change change) {
    const float scale = kLog2E * reciprocal_root(kDim) * scales_.keys;
    Words<4> packed = {};
    MEGALOOM_UNROLL
    for (int half = 0; half < kHalves; ++half) {
      float weights[4];
      float largest = largest_[half];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) {
        // Far below kNoScore, so that a row which has seen no key yet gives it no weight either.
        weights[i] = sees(half, own_key(i)) ? change(half, i, scores[i / 2][2 * half + i % 2] * scale) : 2 * kNoScore;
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
      // FP8 keys come so fast that it pays to ask.
      if (kFp8 && !any_active_lane(shrink != 1)) continue;
      MEGALOOM_UNROLL
      for (int i = 0; i < 16 * kValueChunks; ++i) sum_at(i / 16, i / 2 % 8, half, i % 2) *= shrink;
    }
    amplify(packed);
    return packed;
  }

  MEGALOOM_DEVICE void accumulate(Words<4> weights, const char* const (&rows)[4]) {
    MEGALOOM_UNROLL
    for (int chunk = 0; chunk < kValueChunks; ++chunk) {
      Stored values[4];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = read_stored<Stored>(rows[i], first_dim() / 8 + 8 * chunk + lane_ / 4);
      const Words<4> own = chunk % kFold == 0 ? weights : Words<4>{0, weights.word[0], 0, weights.word[2]};
      MEGALOOM_UNROLL
      for (int i = 0; i < 8; ++i)
        mma(sums_[chunk / kFold][i], own, pair_of(values[0], values[1], i), pair_of(values[2], values[3], i));
    }
  }

  /// One key at a time. The tensor core multiplies the values that a row does not see by zero, and 0 x NaN is NaN.
  template <class ValueOf, class Sees>
  MEGALOOM_DEVICE void accumulate_seen(Words<4> weights, ValueOf value_of, Sees sees) {
    MEGALOOM_NO_UNROLL
    for (int key = 0; key < 16; ++key) {
      MEGALOOM_UNROLL
      for (int half = 0; half < kHalves; ++half) {
        const u32 pair = shuffle_xor(key < 8 ? weights.word[half] : weights.word[2 + half], lane_ % 4 ^ key % 8 / 2);
        const float weight = key % 2 == 0 ? low_bf16(pair) : high_bf16(pair);
        if (!sees(half, key)) continue;
        MEGALOOM_UNROLL
        for (int i = 0; i < 2 * kValueChunks; ++i) {
          const Words<4> values = read(value_of(key), first_dim() / 8 + i / 2 * 8 + lane_ % 4 * 2 + i % 2);
          MEGALOOM_UNROLL
          for (int j = 0; j < 8; ++j) sum_at(i / 2, j, half, i % 2) += weight * bf16_at(values, j);
        }
      }
    }
  }

  int lane_;
  CacheScales scales_;
  const char* query_ = nullptr;
  Words<4> queries_[2][kKeyChunks] = {};
  float sums_[kValueChunks / kFold][8][4] = {};  ///< column n of product i of a chunk is its dimension 8 n + i
  float largest_[2] = {kNoScore, kNoScore};
  float total_[2] = {};
};

}  // namespace megaloom::device
