#pragma once

// A task merges the splits of one head, and multiplies that latent by some of the rows that make its value. So the
// merge costs no hop. Each warp keeps 64 columns of those rows in registers.

#include "codegen/device/tiles/parts/chunk.cuh"
#include "codegen/device/tiles/parts/latents.cuh"

namespace megaloom::device {

template <class Config>
class LatentExpand {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    if (loader.at(1) * loader.argument() >= loader.tokens()) return;
    const int first_row = (head_of(loader) + 1) * Config::kPlainDim + loader.at(0) * Config::kRows;
    const char* source = loader.row(kWeight) + first_row / kFragment * kStripBytes;
    MEGALOOM_NO_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      loader.open_page(kStripBytes);
      loader.copy(0, source + strip * kStripBytes, kStripBytes);
      loader.close_page();
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int begin = consumer.at(1) * consumer.argument();
    const int end = least(begin + consumer.argument(), consumer.tokens());
    if (begin >= end) return;
    const int warp = thread_index() / 32;
    const int lane = thread_index() % 32;
    Fragments weights[kStrips];
    MEGALOOM_UNROLL
    for (Fragments& strip : weights) {
      const Chunk<Config> chunk(consumer.take_page(), warp, lane, warp < kWarps ? kChunkFragments : 0);
      consumer.release_page(lane);
      chunk.widen_whole(strip);
    }
    MEGALOOM_NO_UNROLL
    for (int first = begin; first < end; first += kTokens) {
      merge(consumer, least(first + thread_index() / kTokenThreads, end - 1));
      sync_consumers();
      if (warp < kWarps) multiply(weights, warp, lane);
      sync_consumers();
      store(consumer, first, end);
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kParts, kWeight };

  using Shape = Latents<Config>;

  static constexpr int kTokens = Config::kTokens;
  static constexpr int kStrips = Config::kRows / kFragment;
  static constexpr int kStripBytes = format_of<Config>().strip_bytes(Config::kRank);
  static constexpr int kWarps = Config::kRank / kChunkColumns;

  // A token's threads divide the latent's vectors. Where that leaves threads over, neighbours share out the splits.
  static constexpr int kTokenThreads = kConsumers / kTokens;
  static constexpr int kLanes = greatest(kTokenThreads / 64, 1);
  static constexpr int kRoundVectors = kTokenThreads / kLanes;
  static constexpr int kVectors = ceil_div(Config::kRank / 8, kRoundVectors);
  static constexpr int kAtOnce = least(greatest(8 / kVectors / (kLanes > 2 ? 2 : 1), 1), Config::kSplits);

  struct Scratch {
    Words<4> latents[kTokens][Config::kRank / 8 + 1];
    float sums[kConsumerWarps][kTokens][Config::kRows + 8];
  };
  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }

  static MEGALOOM_DEVICE int head_of(const TaskView& task) { return task.at(0) / (Config::kValueDim / Config::kRows); }

  static MEGALOOM_DEVICE void merge(const Consumer& consumer, int token) {
    const int thread = thread_index();
    const int splits = Shape::splits(consumer, consumer.place(token));
    const auto vector_of = [=](int i) { return i * kRoundVectors + thread % kTokenThreads / kLanes; };
    const char* parts = consumer.row(kParts, token) + head_of(consumer) * Config::kSplits * Shape::kPartBytes;
    float largest = Shape::kNoWeight;
    float total = 0;
    float sums[kVectors][8] = {};
    const auto raise_to = [&](float raised) {
      const float shrink = power_of_two(largest - raised);
      largest = raised;
      total *= shrink;
      MEGALOOM_UNROLL
      for (int i = 0; i < 8 * kVectors; ++i) sums[i / 8][i % 8] *= shrink;
    };
    MEGALOOM_NO_UNROLL
    for (int first = thread % kLanes; first < splits; first += kLanes * kAtOnce) {
      Words<4> pieces[kAtOnce * kVectors];
      Words<1> weights[kAtOnce];
      const auto exists = [=](int i) { return first + i * kLanes < splits; };
      const auto part_at = [=](int i) { return (first + i * kLanes) * Shape::kPartBytes; };
      Consumer::request(parts, pieces, [=](int i) {
        const int vector = vector_of(i % kVectors);
        return exists(i / kVectors) && vector < Config::kRank / 8 ? part_at(i / kVectors) + 16 * vector : -1;
      });
      Consumer::request(parts, weights, [=](int i) { return exists(i) ? part_at(i) + 2 * Config::kRank : -1; });
      float raised = largest;
      MEGALOOM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) raised = exists(i) ? maximum(raised, as_float(weights[i].word[0])) : raised;
      raise_to(raised);
      MEGALOOM_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        const float weight = exists(i) ? power_of_two(as_float(weights[i].word[0]) - largest) : 0;
        total += weight;
        MEGALOOM_UNROLL
        for (int j = 0; j < 8 * kVectors; ++j)
          sums[j / 8][j % 8] += weight * bf16_at(pieces[i * kVectors + j / 8], j % 8);
      }
    }
    if constexpr (kLanes > 1) raise_to(lane_max<kLanes>(largest));
    total = lane_sum<kLanes>(total);
    const float scale = splits == 0 ? 0 : reciprocal(total);
    MEGALOOM_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      Words<4> merged;
      MEGALOOM_UNROLL
      for (int j = 0; j < 4; ++j) {
        const float even = lane_sum<kLanes>(sums[i][2 * j]);
        merged.word[j] = pack_bf16(even * scale, lane_sum<kLanes>(sums[i][2 * j + 1]) * scale);
      }
      if (thread % kLanes == 0 && vector_of(i) < Config::kRank / 8)
        memory().latents[thread / kTokenThreads][vector_of(i)] = merged;
    }
  }

  /// Tokens are the tensor core's rows, and each band of a strip its columns.
  static MEGALOOM_DEVICE void multiply(const Fragments (&weights)[kStrips], int warp, int lane) {
    float sums[2 * kStrips][4] = {};
    MEGALOOM_UNROLL
    for (int fragment = 0; fragment < kChunkFragments; ++fragment) {
      const Words<4> latents = load_matrices(lane, [=](u32 row) {
        return &memory().latents[row % kTokens][2 * (warp * kChunkFragments + fragment) + row / 16];
      });
      MEGALOOM_UNROLL
      for (int band = 0; band < 2 * kStrips; ++band) {
        const Words<4>& own = weights[band / 2][fragment];
        mma(sums[band], latents, own.word[band % 2], own.word[2 + band % 2]);
      }
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 8 * kStrips; ++i) {
      const int token = lane / 4 + i % 4 / 2 * 8;
      if (token < kTokens) memory().sums[warp][token][i / 4 * 8 + 2 * (lane % 4) + i % 2] = sums[i / 4][i % 4];
    }
  }

  static MEGALOOM_DEVICE void store(const Consumer& consumer, int first, int end) {
    constexpr int kPairs = Config::kRows / 2;
    MEGALOOM_NO_UNROLL
    for (int item = thread_index(); item < least(end - first, kTokens) * kPairs; item += kConsumers) {
      float pair[2] = {};
      MEGALOOM_UNROLL
      for (int i = 0; i < 2 * kWarps; ++i)
        pair[i % 2] += memory().sums[i / 2][item / kPairs][item % kPairs * 2 + i % 2];
      store_relaxed<1>(consumer.row(kOutput, first + item / kPairs) + 4 * (consumer.at(0) * kPairs + item % kPairs),
                       {pack_bf16(pair[0] * Chunk<Config>::kLateGain, pair[1] * Chunk<Config>::kLateGain)});
    }
  }
};

}  // namespace megaloom::device
