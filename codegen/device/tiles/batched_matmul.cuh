#pragma once

// A task takes some bands of 16 rows of one token's products, and a warp 8 columns of a band at a time. The order of
// the inner dimension is free, so a lane reads 8 adjacent elements of two rows and of one column, for two mmas.

#include "codegen/device/tiles/parts/formula.cuh"

namespace megaloom::device {

template <class Config>
class BatchedMatmul {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int lane = thread_index() % 32;
    const int first = consumer.at(1) * Config::kBands * kBandPieces + thread_index() / 32;
    const int end = least((consumer.at(1) + 1) * Config::kBands, kBatch * kMatrixBands) * kBandPieces;
    MEGALOOM_NO_UNROLL
    for (int piece = first; piece < end; piece += kConsumerWarps) {
      const int band = piece / kBandPieces;
      const int item = band / kMatrixBands;
      const int row = band % kMatrixBands * 16 + lane / 4;
      const int column = piece % kBandPieces * 8 + lane / 4;
      float sums[4] = {};
      MEGALOOM_NO_UNROLL
      for (int turn = 0; turn < kInner; turn += 32) {
        const int inner = turn + lane % 4 * 8;
        const int start = (item * Config::kRows + row) * kInner + inner;
        Formula<Left> upper(consumer, start, inner < kInner && row < Config::kRows);
        Formula<Left> lower(consumer, start + 8 * kInner, inner < kInner && row + 8 < Config::kRows);
        Formula<Right> right(consumer, (item * Config::kColumns + column) * kInner + inner,
                             inner < kInner && column < Config::kColumns);
        const Words<4> a = upper.packed(consumer, true);
        const Words<4> b = lower.packed(consumer, true);
        const Words<4> c = right.packed(consumer, turn > 0 || piece > first);
        mma(sums, {a.word[0], b.word[0], a.word[1], b.word[1]}, c.word[0], c.word[1]);
        mma(sums, {a.word[2], b.word[2], a.word[3], b.word[3]}, c.word[2], c.word[3]);
      }
      char* const out = consumer.row(kOutput, consumer.token()) +
                        16 * ((band * 16 + lane / 4) * kBandPieces + piece % kBandPieces) + lane % 4 * 4;
      store_relaxed<1>(out, {pack_bf16(sums[0], sums[1])});
      store_relaxed<1>(out + 8 * 16 * kBandPieces, {pack_bf16(sums[2], sums[3])});
    }
  }

 private:
  enum Operands : unsigned char { kOutput };
  using Left = typename Config::Left;
  using Right = typename Config::Right;

  static constexpr int kInner = Config::kInner;
  static constexpr int kBatch = Left::kWidth / (Config::kRows * kInner);
  static constexpr int kMatrixBands = ceil_div(Config::kRows, 16);
  static constexpr int kBandPieces = ceil_div(Config::kColumns, 8);
};

}  // namespace megaloom::device
