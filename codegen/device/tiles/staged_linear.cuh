#pragma once

// A task multiplies a few strips of a small weight by a block of tokens. All threads normalize the tokens' rows into
// shared memory. Then each strip has warps of its own, whose accumulators go straight to the output. Such a task is
// bound by fetching its instructions, so this tile is short and loops.

#include "codegen/device/runtime/loader.cuh"
#include "codegen/device/tiles/parts/panel.cuh"

namespace megaloom::device {

template <class Config>
class StagedLinear {
 public:
  /// A task's strips lie one after the other, so a page may hold several or a part of one.
  static MEGALOOM_DEVICE void load(Loader& loader) {
    if (first_token<Config>(loader) >= loader.tokens()) return;
    if constexpr (Config::kNorm) prefetch_l2(loader.row(kGain), 2 * kInputs);
    if constexpr (Config::kShifts) prefetch_l2(loader.row(kShift), 2 * kInputs);
    const char* const weights = loader.row(kWeight) + first_strip(loader) * Weight::kBytes;
    const int chunks = strips_of(loader) * kStripChunks;
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < chunks; first += kPageChunks) {
      const int bytes = least(chunks - first, kPageChunks) * kChunkBytes;
      loader.open_page(bytes);
      loader.copy(0, weights + first * kChunkBytes, bytes);
      loader.close_page();
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    if (first_token<Config>(consumer) >= consumer.tokens()) return;
    const int warp = thread_index() / 32;
    const int strip = warp % Config::kStrips;
    const int part = warp / Config::kStrips;
    const bool has_work = strip < strips_of(consumer) && part < Config::kParts;

    stage_rows(consumer);
    Epilogue epilogue(consumer, first_strip(consumer) + strip, has_work && part == 0);
    sync_consumers();
    const auto start_of = [=](int index) { return strip * kStripChunks + index * kStripChunks / Config::kParts; };
    Sums sums = multiply(consumer, strip, start_of(part), has_work ? start_of(part + 1) : 0);
    if constexpr (Config::kParts > 1) add_parts(sums, warp);
    epilogue.finish(consumer, sums);
  }

 private:
  enum Operands : unsigned char { kOutput, kInput, kWeight, kGain, kBias, kResidual, kShift, kNormalized };

  using Weight = Strips<Config>;

  static constexpr int kTokens = Config::kTokens;
  static constexpr int kInputs = Config::kInputs;
  static constexpr int kOctets = kTokens / kMmaTokens;
  static constexpr int kStripChunks = kInputs / kChunkColumns;
  static constexpr int kChunkBytes = Weight::kBytes / kStripChunks;
  static constexpr int kPageChunks = Config::kPageBytes / kChunkBytes;
  static constexpr int kRowLanes = kConsumers / kTokens;
  static constexpr int kPieces = ceil_div(kInputs / 8, kRowLanes);  ///< of 8 columns, for each of a row's lanes

  static_assert(format_of<Config>().is_plain() && kInputs % kChunkColumns == 0);
  static_assert(Config::kStrips * Config::kParts <= kConsumerWarps && kRowLanes <= 32);

  /// A lane has two neighbouring outputs in each half of the strip, for one token of each octet.
  struct alignas(16) Sums {
    float pairs[kOctets][2][2];
  };

  struct Scratch {
    Words<4> rows[kTokens][kInputs / 8 + 1];  ///< the padding puts neighbouring rows in different banks
    Sums of_lane[Config::kParts > 1 ? kConsumers : 1];
  };

  static MEGALOOM_DEVICE int first_strip(const TaskView& task) { return task.at(0) * Config::kStrips; }
  static MEGALOOM_DEVICE int strips_of(const TaskView& task) {
    return least(Weight::kCount - first_strip(task), Config::kStrips);
  }

  static MEGALOOM_DEVICE bool exists(int piece, int lane) {
    return (piece + 1) * kRowLanes <= kInputs / 8 || piece * kRowLanes + lane < kInputs / 8;
  }

  /// Rows with no token repeat the last one's. Each task also gives out some columns of a layer norm's result.
  static MEGALOOM_DEVICE void stage_rows(Consumer& consumer) {
    const int row = thread_index() / kRowLanes;
    const int lane = thread_index() % kRowLanes;
    const int token = least(first_token<Config>(consumer) + row, consumer.tokens() - 1);
    const auto offset_of = [=](int piece) { return exists(piece, lane) ? 16 * kRowLanes * piece : -1; };
    Words<4> gains[kPieces] = {};
    Words<4> shifts[kPieces] = {};
    Words<4> pieces[kPieces];
    if constexpr (Config::kNorm) Consumer::request(consumer.row(kGain) + 16 * lane, gains, offset_of);
    if constexpr (Config::kShifts) Consumer::request(consumer.row(kShift) + 16 * lane, shifts, offset_of);
    consumer.receive(kInput, consumer.row(kInput, token) + 16 * lane, pieces, offset_of);
    if constexpr (Config::kNorm) normalize(pieces, gains, shifts, lane);

    constexpr int kShare = Config::kNormalizedColumns / 8;
    char* const given = kShare > 0 && row < row_count<Config>(consumer) ? consumer.row(kNormalized, token) : nullptr;
    const int first_given = consumer.at(0) * kShare;
    MEGALOOM_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      if (!exists(piece, lane)) continue;
      const int vector = piece * kRowLanes + lane;
      scratch<Scratch>().rows[row][vector] = pieces[piece];
      if (given != nullptr && vector >= first_given && vector < first_given + kShare)
        store_relaxed<4>(given + 16 * vector, pieces[piece]);
    }
  }

  static MEGALOOM_DEVICE void normalize(Words<4> (&pieces)[kPieces], const Words<4> (&gains)[kPieces],
                                        const Words<4> (&shifts)[kPieces], int lane) {
    float sums[4] = {};
    MEGALOOM_UNROLL
    for (int i = 0; Config::kCenters && i < 8 * kPieces; ++i) sums[i % 4] += bf16_at(pieces[i / 8], i % 8);
    const float sum = Config::kCenters ? lane_sum<kRowLanes>(sums[0] + sums[1] + (sums[2] + sums[3])) : 0;
    // Deviations are kept times the row's length. The mean would be rounded, and a constant row would magnify that.
    constexpr float kTimes = Config::kCenters ? kInputs : 1;
    const auto deviation = [&](int i) { return bf16_at(pieces[i / 8], i % 8) * kTimes - sum; };

    float squares[4] = {};
    MEGALOOM_UNROLL
    for (int i = 0; i < 8 * kPieces; ++i) {
      if (exists(i / 8, lane)) squares[i % 4] += deviation(i) * deviation(i);
    }
    const float square = lane_sum<kRowLanes>(squares[0] + squares[1] + (squares[2] + squares[3]));
    const float scale = reciprocal_root(square * (1.0F / kInputs) + kTimes * kTimes * Config::kEpsilon);

    MEGALOOM_UNROLL
    for (int i = 0; i < 4 * kPieces; ++i) {
      const u32 pair = pack_bf16(deviation(2 * i) * scale, deviation(2 * i + 1) * scale);
      const u32 addend = Config::kAddsOne ? pair : shifts[i / 4].word[i % 4];
      pieces[i / 4].word[i % 4] = multiply_add_pairs(pair, gains[i / 4].word[i % 4], addend);
    }
  }

  /// Takes the task's chunks from `first` to `end`. Tokens are the tensor core's A operand, 16 at a time.
  static MEGALOOM_DEVICE Sums multiply(Consumer& consumer, int strip, int first, int end) {
    constexpr int kBlocks = ceil_div(kTokens, kFragment);
    const int lane = thread_index() % 32;
    const int chunks = strips_of(consumer) * kStripChunks;
    float chains[2][2][4] = {};  // a single block takes both in turn
    MEGALOOM_NO_UNROLL
    for (int start = 0; start < chunks; start += kPageChunks) {
      const char* const page = consumer.take_page();
      MEGALOOM_NO_UNROLL
      for (int chunk = greatest(first, start); chunk < least(end, start + kPageChunks); ++chunk) {
        Fragments weights;
        Chunk<Config>(page, chunk - start, lane, kChunkFragments).widen(weights);
        Words<4> inputs[kChunkFragments * kBlocks];
        MEGALOOM_UNROLL
        for (int i = 0; i < kChunkFragments * kBlocks; ++i) {
          const int vector = 8 * (chunk - strip * kStripChunks) + 2 * (i / kBlocks);
          inputs[i] = load_matrices(lane, [&](u32 row) {
            return &scratch<Scratch>()
                        .rows[i % kBlocks * kFragment + row % least(kTokens, kFragment)][vector + row / 16];
          });
        }
        MEGALOOM_UNROLL
        for (int i = 0; i < kChunkFragments * kBlocks; ++i) {
          const u32* words = weights[i / kBlocks].word;
          MEGALOOM_UNROLL
          for (int half = 0; half < 2; ++half) mma(chains[i % 2][half], inputs[i], words[half], words[2 + half]);
        }
      }
      consumer.release_page(lane);
    }
    Sums sums;
    MEGALOOM_UNROLL
    for (int i = 0; i < 4 * kOctets; ++i) {
      const auto in = [&](int chain) { return chains[chain][i / 2 % 2][i / 4 % 2 * 2 + i % 2]; };
      sums.pairs[i / 4][i / 2 % 2][i % 2] = kBlocks == 1 ? in(0) + in(1) : in(i / 8);
    }
    return sums;
  }

  /// Where a strip has several warps, its first gets the total.
  static MEGALOOM_DEVICE void add_parts(Sums& sums, int warp) {
    Sums* const own = scratch<Scratch>().of_lane + thread_index();
    if (warp >= Config::kStrips) *own = sums;
    sync_consumers();
    if (warp >= Config::kStrips) return;
    MEGALOOM_UNROLL
    for (int part = 1; part < Config::kParts; ++part) {
      const Sums other = own[32 * Config::kStrips * part];
      MEGALOOM_UNROLL
      for (int i = 0; i < 4 * kOctets; ++i) sums.pairs[i / 4][i / 2 % 2][i % 2] += other.pairs[i / 4][i / 2 % 2][i % 2];
    }
  }

  /// One lane's outputs. What it adds to them is requested before the product, to hide the trip.
  class Epilogue {
   public:
    MEGALOOM_DEVICE Epilogue(const Consumer& consumer, int strip, bool is_active)
        : token_(first_token<Config>(consumer) + thread_index() % 32 / 4),
          column_(strip * Weight::kStripOutputs + thread_index() % 4 * 2),
          tokens_(is_active ? consumer.tokens() - token_ : 0) {
      if constexpr (Config::kBias) {
        const char* const biases = consumer.row(kBias) + 2 * (strip * kFragment + thread_index() % 4 * 2);
        Consumer::request(biases, biases_, [&](int half) { return exists(0, half % kHalves) ? 16 * half : -1; });
      }
      if constexpr (Config::kResidual) Consumer::request(residuals_of(consumer), residuals_, offsets_in(consumer));
    }

    MEGALOOM_DEVICE void finish(Consumer& consumer, const Sums& sums) {
      if (tokens_ <= 0) return;
      if constexpr (Config::kResidual)
        consumer.settle(kResidual, residuals_of(consumer), residuals_, offsets_in(consumer));
      constexpr int kBytes = Config::kFloatOutput ? 4 : 2;
      char* const output = consumer.row(kOutput, token_) + kBytes * column_;
      const u32 stride = consumer.stride(kOutput);
      MEGALOOM_UNROLL
      for (int index = 0; index < kPairs; ++index) {
        const int octet = index / kHalves;
        const int half = index % kHalves;
        const auto total = [&](int of, int i) { return sums.pairs[octet][of][i] + bf16_at(biases_[of], i); };
        const auto result = [&](int i) {
          return Weight::activate(total(half, i), column_ + 8 * half + i, total(1, i)) + bf16_at(residuals_[index], i);
        };
        const float pair[2] = {result(0), result(1)};
        if (!exists(octet, half)) continue;
        char* const place = output + (kMmaTokens * octet * stride + 8 * half * kBytes);
        if constexpr (Config::kFloatOutput) {
          store_relaxed<2>(place, {as_bits(pair[0]), as_bits(pair[1])});
        } else {
          store_relaxed<1>(place, {pack_bf16(pair[0], pair[1])});
        }
      }
    }

   private:
    static constexpr int kHalves = Weight::kStripOutputs / 8;
    static constexpr int kPairs = kOctets * kHalves;

    [[nodiscard]] MEGALOOM_DEVICE bool exists(int octet, int half) const {
      return kMmaTokens * octet < tokens_ &&
             (Weight::kOutputs % Weight::kStripOutputs == 0 || column_ + 8 * half < Weight::kOutputs);
    }
    [[nodiscard]] MEGALOOM_DEVICE const char* residuals_of(const Consumer& consumer) const {
      return consumer.row(kResidual, token_) + 2 * column_;
    }
    [[nodiscard]] MEGALOOM_DEVICE auto offsets_in(const Consumer& consumer) const {
      return [this, stride = static_cast<int>(consumer.stride(kResidual))](int index) {
        const int octet = index / kHalves;
        return exists(octet, index % kHalves) ? kMmaTokens * octet * stride + 16 * (index % kHalves) : -1;
      };
    }

    int token_;
    int column_;
    int tokens_;  ///< from this lane's first on
    Words<1> biases_[2] = {};
    Words<1> residuals_[kPairs] = {};
  };
};

}  // namespace megaloom::device
