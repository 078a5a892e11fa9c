#pragma once

// A task gathers one block of a token's row from a packed matrix, which a tied head shares. Where a token has several
// ids, a task takes the whole row of one.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/tiles/parts/chunk.cuh"

namespace megaloom::device {

template <class Config>
struct Embedding {
  enum Operands : unsigned char { kOutput, kIds, kTable };

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    if (thread_index() >= Config::kBlock / kFragment) return;
    const u32 id = id_of(consumer);
    if (id >= (Config::kSharded ? consumer.launch().rows.vocabulary : u32{Config::kRows}) && !is_padding(consumer))
      report_bad_row(*consumer.launch().alarms, Alarms::kIndex, consumer.token(), static_cast<int>(id));
    const u32 row = id - consumer.rank() * (Config::kSharded ? Config::kRows : 0);
    const bool is_own = row < u32{Config::kRows};
    constexpr u64 kStripBytes = format_of<Config>().strip_bytes(Config::kWidth);
    const char* strip = is_own ? consumer.row(kTable) + row / kFragment * kStripBytes : nullptr;
    if constexpr (format_of<Config>().is_plain()) {
      copy(consumer, strip, row % kFragment);
    } else {
      widen(consumer, strip, row % kFragment);
    }
  }

  static MEGALOOM_DEVICE u32 id_of(Consumer& consumer) {
    const char* const place = consumer.row(kIds, consumer.token()) + (Config::kSeveral ? 4 * consumer.at(1) : 0);
    if constexpr (!Config::kComputedIds) return *reinterpret_cast<const u32*>(place);
    const float id = as_float(consumer.receive<1>(kIds, place).word[0]);
    return id >= 0 && id < 0x1p31F ? static_cast<u32>(id) : ~0U;
  }

  static MEGALOOM_DEVICE int first_column(const Consumer& consumer) {
    return Config::kSeveral ? 0 : consumer.at(1) * Config::kBlock;
  }
  static MEGALOOM_DEVICE char* output(const Consumer& consumer) {
    return consumer.row(kOutput, consumer.token()) +
           (Config::kSeveral ? 2 * round_up(Config::kWidth, 8) * consumer.at(1) : 0);
  }

  /// A thread takes this row of a fragment.
  static MEGALOOM_DEVICE void copy(Consumer& consumer, const char* strip, u32 row) {
    const int first = first_column(consumer) + thread_index() * kFragment;
    Words<4> halves[2] = {};
    MEGALOOM_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (strip != nullptr && first < Config::kWidth)
        halves[i] = load_constant<4>(strip + 32 * first + 256 * i + 16 * row);
    }
    MEGALOOM_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (first + 8 * i < Config::kWidth) store_relaxed(output(consumer) + 2 * first + 16 * i, halves[i]);
    }
  }

  /// A thread takes the place of one of the four lanes that have this row of a chunk.
  static MEGALOOM_DEVICE void widen(Consumer& consumer, const char* strip, u32 row) {
    const int first = first_column(consumer) + thread_index() / 4 * kChunkColumns;
    Fragments fragments;
    Chunk<Config>(strip, first / kChunkColumns, row % 8 * 4 + thread_index() % 4,
                  strip != nullptr && first < Config::kWidth ? ceil_div(Config::kWidth - first, kFragment) : 0)
        .widen_whole(fragments);
    MEGALOOM_UNROLL
    for (int i = 0; i < 2 * kChunkFragments; ++i) {
      const int column = first + 8 * i + thread_index() % 4 * 2;
      const u32* words = fragments[i / 2].word + i % 2 * 2;
      u32 pair = row < 8 ? words[0] : words[1];
      if constexpr (Chunk<Config>::kLateGain != 1) pair = multiply_pairs(pair, twice(Chunk<Config>::kLateGain));
      if (column < round_up(Config::kWidth, 8)) store_relaxed<1>(output(consumer) + 2 * column, {pair});
    }
  }

  static MEGALOOM_DEVICE bool is_padding(const Consumer& consumer) {
    return kDecoder && consumer.launch().rows.positions[consumer.token()] == kPadding;
  }
};

}  // namespace megaloom::device
