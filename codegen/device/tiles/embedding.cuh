#pragma once

// A task gathers one block of a token's row from a packed matrix, which a tied head shares.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/chunk.cuh"

namespace megaloom::device {

template <class Config>
struct Embedding {
  enum Operands : unsigned char { kOutput, kIds, kTable };

  /// A thread takes the place of one of the four lanes that have this row of a chunk.
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int first = consumer.at(1) * Config::kBlock + thread_index() / 4 * kChunkColumns;
    if (thread_index() >= Config::kBlock / kFragment || first >= Config::kWidth) return;
    const u32 id = consumer.index(kIds, consumer.token());
    if (id >= (Config::kSharded ? consumer.launch().rows.vocabulary : u32{Config::kRows}) && !is_padding(consumer))
      report_bad_row(*consumer.launch().alarms, Alarms::kIndex, consumer.token(), static_cast<int>(id));
    const u32 row = id - consumer.rank() * (Config::kSharded ? Config::kRows : 0);
    const bool is_own = row < u32{Config::kRows};
    constexpr u64 kStripBytes = format_of<Config>().strip_bytes(Config::kWidth);
    Fragments fragments;
    Chunk<Config>(consumer.row(kTable) + row / kFragment * kStripBytes, first / kChunkColumns,
                  row % 8 * 4 + thread_index() % 4, is_own ? ceil_div(Config::kWidth - first, kFragment) : 0)
        .widen_whole(fragments);
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kChunkFragments; ++i) {
      const int column = first + 8 * i + thread_index() % 4 * 2;
      const u32* words = fragments[i / 2].word + i % 2 * 2;
      u32 pair = row % 16 < 8 ? words[0] : words[1];
      if constexpr (Chunk<Config>::kLateGain != 1) pair = multiply_pairs(pair, twice(Chunk<Config>::kLateGain));
      if (column < round_up(Config::kWidth, 8))
        store_relaxed<1>(consumer.row(kOutput, consumer.token()) + 2 * column, {pair});
    }
  }

  static MEGALOOM_DEVICE bool is_padding(const Consumer& consumer) {
    return kDecoder && consumer.launch().rows.positions[consumer.token()] == kPadding;
  }
};

}  // namespace megaloom::device
