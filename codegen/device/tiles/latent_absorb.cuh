#pragma once

// A task multiplies one head's queries by one slab's columns of the rows that make its keys: by their transpose, so
// that this tile and latent_expand can share one copy of the weight. Each warp keeps 16 columns in registers.

#include "codegen/device/tiles/parts/chunk.cuh"
#include "codegen/device/tiles/parts/latents.cuh"
#include "codegen/device/tiles/parts/transpose.cuh"

namespace megaloom::device {

template <class Config>
class LatentAbsorb {
 public:
  static MEGALOOM_DEVICE void load(Loader& loader) {
    if (loader.at(1) * loader.argument() >= loader.tokens()) return;
    const int first_strip = loader.at(0) / kSlabs * (Config::kPlainDim + Config::kValueDim) / kFragment;
    const char* source = loader.row(kWeight) + (first_strip * kSlabs + loader.at(0) % kSlabs) * kSlabBytes;
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < kStrips; first += kPageStrips) {
      const int count = least(kPageStrips, kStrips - first);
      loader.open_page(count * kSlabBytes);
      MEGALOOM_NO_UNROLL
      for (int i = 0; i < count; ++i)
        loader.copy(i * kSlabBytes, source + (first + i) * kSlabs * kSlabBytes, kSlabBytes);
      loader.close_page();
    }
  }

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int begin = consumer.at(1) * consumer.argument();
    const int end = least(begin + consumer.argument(), consumer.tokens());
    if (begin >= end) return;
    Columns columns;
    take_weights(consumer, columns);
    MEGALOOM_NO_UNROLL
    for (int first = begin; first < end; first += kFragment) multiply(consumer, columns, first, end, first > begin);
  }

 private:
  enum Operands : unsigned char { kOutput, kQuery, kWeight };

  static constexpr int kSlabs = Config::kRank / kSlabColumns;
  static constexpr int kSlabBytes = format_of<Config>().strip_bytes(kSlabColumns);
  static constexpr int kStrips = Config::kPlainDim / kFragment;
  static constexpr int kPageStrips = kPageBytes / kSlabBytes;

  using Columns = Words<2>[kStrips][2];  ///< the B operands of either 8

  static MEGALOOM_DEVICE void take_weights(Consumer& consumer, Columns& columns) {
    const int warp = thread_index() / 32;
    const int lane = thread_index() % 32;
    const char* page = nullptr;
    MEGALOOM_UNROLL
    for (int strip = 0; strip < kStrips; ++strip) {
      if (strip % kPageStrips == 0) page = consumer.take_page();
      const Chunk<Config> chunk(page + strip % kPageStrips * kSlabBytes, warp / kChunkFragments, lane, kChunkFragments);
      if ((strip + 1) % kPageStrips == 0 || strip + 1 == kStrips) consumer.release_page(lane);
      Fragments fragments;
      chunk.widen_whole(fragments);
      Words<4> own = {};  // registers take no index
      MEGALOOM_UNROLL
      for (int i = 0; i < 4 * kChunkFragments; ++i)
        own.word[i % 4] |= warp % kChunkFragments == i / 4 ? fragments[i / 4].word[i % 4] : 0;
      MEGALOOM_UNROLL
      for (int half = 0; half < 2; ++half)
        columns[strip][half] = transposed(own.word[2 * half], own.word[2 * half + 1], lane);
    }
  }

  /// Up to 16 tokens, as the tensor core's rows.
  static MEGALOOM_DEVICE void multiply(Consumer& consumer, const Columns& columns, int first, int end, bool under_way) {
    const int lane = thread_index() % 32;
    const int token = first + lane / 4;
    const bool exists[2] = {token < end, Config::kTokens > 8 && token + 8 < end};
    const int to_lower = 8 * static_cast<int>(consumer.stride(kQuery));
    Words<1> queries[4 * kStrips];
    consumer.receive(
        kQuery, consumer.row(kQuery, token) + consumer.at(0) / kSlabs * Latents<Config>::kQueryBytes + 4 * (lane % 4),
        queries, [&](int i) { return exists[i % 2] ? i % 2 * to_lower + i / 2 * 16 : -1; }, under_way);
    float sums[2][4] = {};
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kStrips; ++i) {
      const Words<1>* own = queries + i / 2 * 4;
      const Words<2> weights = columns[i / 2][i % 2];
      mma(sums[i % 2], {own[0].word[0], own[1].word[0], own[2].word[0], own[3].word[0]}, weights.word[0],
          weights.word[1]);
    }
    const int column = consumer.at(0) * kSlabColumns + thread_index() / 32 * kFragment + 2 * (lane % 4);
    MEGALOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float* pair = sums[i / 2] + i % 2 * 2;
      if (!exists[i % 2]) continue;
      store_relaxed<1>(consumer.row(kOutput, token + i % 2 * 8) + 2 * (column + i / 2 * 8),
                       {pack_bf16(pair[0] * Chunk<Config>::kLateGain, pair[1] * Chunk<Config>::kLateGain)});
    }
  }
};

}  // namespace megaloom::device
