#pragma once

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/softmax.cuh"

namespace megaloom::device {

/// A warpgroup's running softmax over large blocks of keys, on wgmma, for 16 queries a warp. The feeders bring a
/// block's keys in one stage and its values in the next, each as slabs of 64 dimensions. While one warpgroup weighs its
/// scores, the other has the tensor cores.
template <class Config>
class WideSoftmax {
 public:
  static constexpr int kKeys = Config::kStageKeys;

  /// By the feeders. Rows past the end are zeros.
  static MEGALOOM_DEVICE void feed(Feeder& feeder, const CacheHead<Config>& cache, KeyRange range, int key_operand) {
    constexpr int kStep = kFeeders / 8;
    constexpr int kRows = ceil_div(kKeys, kStep);
    const u32 first_row = (thread_index() - kBlockThreads) / 8;
    const u32 piece = thread_index() % 8;
    MEGALOOM_NO_UNROLL
    for (int first = range.begin + static_cast<int>(first_row); first - static_cast<int>(first_row) < range.end;
         first += kKeys) {
      // The 8 lanes that copy a row take turns at finding it. Its offset is in pieces, to fit a word.
      u32 sources[ceil_div(kRows, 8)];
      MEGALOOM_UNROLL
      for (int i = 0; i < kRows; i += 8)
        sources[i / 8] = cache.source_of(feeder, least(first + (i + piece) * kStep, range.end - 1)) / 16;
      MEGALOOM_NO_UNROLL
      for (int part = 0; part < 2; ++part) {
        const char* pool = feeder.row(key_operand + part) + 16 * piece;
        char* stage = FeedRows::stages() + feeder.open_stage() * kStageBytes;
        MEGALOOM_UNROLL
        for (int i = 0; i < kRows; ++i) {
          if ((i + 1) * kStep > kKeys && first_row + i * kStep >= kKeys) break;
          const char* source = pool + u64{16} * shuffle_xor(sources[i / 8], piece ^ i % 8);
          char* place = stage + swizzled(first_row + i % 2 * kStep, piece) + i / 2 * 2 * kStep * FeedRows::kChunkBytes;
          MEGALOOM_UNROLL
          for (int slab = 0; slab < kSlabs; ++slab) {
            const bool is_dim = kDim % 64 == 0 || 64 * slab + 8 * piece < kDim;
            copy_async(place + slab * kSlabBytes, source + slab * FeedRows::kChunkBytes,
                       is_dim && first + i * kStep < range.end);
          }
        }
        feeder.close_stage(Config::kStages);
      }
    }
  }

  /// `query_of(row)` is that query's address, or null for a row that is not in use.
  template <class QueryOf>
  explicit MEGALOOM_DEVICE WideSoftmax(QueryOf query_of) : lane_(thread_index() % 32) {
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const auto* query = reinterpret_cast<const u32*>(query_of(row(half)));
      MEGALOOM_UNROLL
      for (int piece = 0; piece < kDim / 8; ++piece) {
        if (query != nullptr) queries_[piece / 2].word[piece % 2 * 2 + half] = query[4 * piece + lane_ % 4];
      }
    }
  }

  /// Where registers are short, most of each query waits behind the stages. Call it once the feed is on.
  MEGALOOM_DEVICE void park_queries() const {
    MEGALOOM_UNROLL
    for (int k = kHeld; k < kFragments; ++k) parked(k) = queries_[k];
  }

  MEGALOOM_DEVICE void begin_with(const Sinks& sinks) { sinks.begin(largest_, totals_); }

  [[nodiscard]] MEGALOOM_DEVICE int row(int half) const { return lane_ / 4 + 8 * half; }

  /// Takes the next block. Each of this lane's two rows sees the keys of its range, counted from the block's first.
  MEGALOOM_DEVICE void attend(Consumer& consumer, const KeyRange (&seen)[2]) {
    float scores[kKeys / 2];
    const int keys = consumer.take_stage(Config::kStages);
    wgmma_begin();
    wgmma<false>(scores, queries_[0], FeedRows::stages() + keys * kStageBytes, 0);
    MEGALOOM_UNROLL
    for (int k = 1; k < kFragments; ++k) {
      const Words<4> query = k < kHeld ? queries_[k] : parked(k);
      wgmma(scores, query, FeedRows::stages() + keys * kStageBytes + k / 4 * kSlabBytes, k % 4);
    }
    wgmma_commit();
    wgmma_await<0>();
    wgmma_settle(scores);
    Consumer::release_stage(keys, lane_);

    if (any_active_lane(greatest(seen[0].begin, seen[1].begin) > 0 || least(seen[0].end, seen[1].end) < kKeys))
      hide(scores, seen);
    Words<4> weights[kKeys / 16];
    weigh(scores, weights);

    const int values = consumer.take_stage(Config::kStages);
    wgmma_begin();
    MEGALOOM_UNROLL
    for (int k = 0; k < kKeys / 16; ++k)
      wgmma<true, kSlabBytes>(sums_, weights[k], FeedRows::stages() + values * kStageBytes, k);
    wgmma_commit();
    wgmma_await<0>();
    wgmma_settle(sums_);
    Consumer::release_stage(values, lane_);
  }

  /// Stores each finished row at `row_of(row)`, unless that is null. Pairs of lanes trade words, to fill whole sectors.
  template <class RowOf>
  MEGALOOM_DEVICE void store(RowOf row_of) const {
    const bool is_odd = lane_ % 2 == 1;
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float scale = reciprocal(lane_sum<4>(totals_[half]));
      char* const output = row_of(row(half));
      MEGALOOM_UNROLL
      for (int i = 2 * half; i < 8 * kFragments; i += 8) {
        const u32 first = pack_bf16(sums_[i] * scale, sums_[i + 1] * scale);
        const u32 second = pack_bf16(sums_[i + 4] * scale, sums_[i + 5] * scale);
        const u32 traded = shuffle_xor(is_odd ? first : second, 1);
        const int dim = i / 8 * 16 + (is_odd ? 8 : 0) + lane_ % 4 / 2 * 4;
        if (output != nullptr && dim < kDim)
          store_relaxed<2>(output + 2 * dim, {is_odd ? traded : first, is_odd ? second : traded});
      }
    }
  }

  /// The same as one split's part, for Merge.
  template <class RowOf>
  MEGALOOM_DEVICE void store_part(RowOf row_of) const {
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float total = lane_sum<4>(totals_[half]);
      char* const part = row_of(row(half));
      if (part == nullptr) continue;
      MEGALOOM_UNROLL
      for (int i = 2 * half; i < kDim / 2; i += 4)
        store_relaxed<2>(part + 32 * (i / 4) + 8 * (lane_ % 4), {as_bits(sums_[i]), as_bits(sums_[i + 1])});
      if (lane_ % 4 == 0) store_relaxed<2>(part + 4 * kDim, {as_bits(largest_[half]), as_bits(total)});
    }
  }

 private:
  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kFragments = ceil_div(kDim, 16);
  static constexpr int kSlabs = ceil_div(kDim, 64);
  static constexpr int kSlabBytes = kKeys * FeedRows::kChunkBytes;
  static constexpr int kStageBytes = kSlabs * kSlabBytes;
  static constexpr int kHeld = kFragments - Config::kParkedFragments;

  static MEGALOOM_DEVICE Words<4>& parked(int k) {
    auto* const first = reinterpret_cast<Words<4>*>(FeedRows::stages() + Config::kStages * kStageBytes);
    return first[(k - kHeld) * kConsumers + thread_index()];
  }

  MEGALOOM_DEVICE void hide(float (&scores)[kKeys / 2], const KeyRange (&seen)[2]) const {
    MEGALOOM_UNROLL
    for (int i = 0; i < kKeys / 2; ++i) {
      const int key = i / 4 * 8 + i % 2;
      const KeyRange range = seen[i % 4 / 2];
      if (key >= range.end - lane_ % 4 * 2 || (Config::kWindow > 0 && key < range.begin - lane_ % 4 * 2))
        scores[i] = as_float(0xFF800000);
    }
  }

  /// Turns scores into weights, as A operands, and rescales what came before to the new largest score.
  MEGALOOM_DEVICE void weigh(float (&scores)[kKeys / 2], Words<4> (&weights)[kKeys / 16]) {
    const float scale = kLog2E * reciprocal_root(kDim) * Config::kScoreFactor;
    float largest[2][2] = {{kNoScore, kNoScore}, {kNoScore, kNoScore}};
    float shrink[2];
    MEGALOOM_UNROLL
    for (int i = 0; i < kKeys / 2; ++i) largest[i % 4 / 2][i % 2] = maximum(largest[i % 4 / 2][i % 2], scores[i]);
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float raised = maximum(largest_[half], lane_max<4>(maximum(largest[half][0], largest[half][1])) * scale);
      shrink[half] = power_of_two(largest_[half] - raised);
      largest_[half] = raised;
      totals_[half] *= shrink[half];
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < kKeys / 2; i += 2) {
      const int half = i % 4 / 2;
      const float first = power_of_two(scores[i] * scale - largest_[half]);
      const float second = power_of_two(scores[i + 1] * scale - largest_[half]);
      totals_[half] += first + second;
      weights[i / 8].word[i % 8 / 2] = pack_bf16(first, second);
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 32 * kSlabs; ++i) sums_[i] *= shrink[i % 4 / 2];
  }

  int lane_;
  Words<4> queries_[kFragments] = {};
  float sums_[32 * kSlabs] = {};
  float largest_[2] = {kNoScore, kNoScore};
  float totals_[2] = {};
};

}  // namespace megaloom::device
