#pragma once

// A task gathers one block of a token's row from a packed matrix, which a tied head shares.

#include "codegen/device/runtime/consumer.cuh"
#include "codegen/device/runtime/fragments.cuh"

namespace megaloom::device {

template <class Config>
struct Embedding {
  enum Operands : unsigned char { kOutput, kIds, kTable };
  static_assert(Config::kBlock == 2 * kConsumers);

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int column = consumer.at(1) * Config::kBlock + 2 * thread_index();
    if (column >= round_up(Config::kWidth, 8)) return;
    const u32 id = consumer.index(kIds, consumer.token());
    if (id >= (Config::kSharded ? consumer.launch().rows.vocabulary : u32{Config::kRows}) && !is_padding(consumer))
      report_bad_row(*consumer.launch().alarms, Alarms::kIndex, consumer.token(), static_cast<int>(id));
    const u32 row = id - consumer.rank() * (Config::kSharded ? Config::kRows : 0);
    const bool is_own = row < u32{Config::kRows};
    const u64 offset = fragment_offset(row, column, Config::kWidth);
    store_relaxed(consumer.row(kOutput, consumer.token()) + 2 * column,
                  is_own ? load_constant<1>(consumer.row(kTable) + 2 * offset) : Words<1>{});
  }

  static MEGALOOM_DEVICE bool is_padding(const Consumer& consumer) {
    return kDecoder && consumer.launch().rows.positions[consumer.token()] == kPadding;
  }
};

}  // namespace megaloom::device
