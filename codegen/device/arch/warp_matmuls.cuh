#pragma once

// wgmma.cuh on mma.sync, with the same operands and results. Each warp reads B itself, and is done when the call
// returns.

namespace megaloom::device {

MEGALOOM_DEVICE void wgmma_begin() {}
MEGALOOM_DEVICE void wgmma_commit() {}
template <int kPending>
MEGALOOM_DEVICE void wgmma_await() {}
template <int kSums>
MEGALOOM_DEVICE void wgmma_settle(float (& /*sums*/)[kSums]) {}

template <bool kAdds = true, int kSlabBytes = 0, int kSums>
MEGALOOM_DEVICE void wgmma(float (&sums)[kSums], const Words<4>& a, const char* rows, int k) {
  const int lane = thread_index() % 32;
  MEGALOOM_UNROLL
  for (int first = 0; first < kSums; first += 8) {
    // Of 16 columns: both halves of the inner dimension for the first 8, then for the others.
    const auto row_of = [=](u32 index) {
      const u32 row = (kSlabBytes > 0 ? 16 * k + index / 8 % 2 * 8 : 2 * first + index / 16 * 8) + index % 8;
      const u32 piece = kSlabBytes > 0 ? first / 4 % 8 + index / 16 : 2 * k + index / 8 % 2;
      return reinterpret_cast<const Words<4>*>(rows + first / 32 * kSlabBytes) + 8 * row + (piece ^ index % 8);
    };
    const Words<4> b = kSlabBytes > 0 ? load_transposed(lane, row_of) : load_matrices(lane, row_of);
    MEGALOOM_UNROLL
    for (int half = 0; half < 2; ++half) {
      float own[4] = {};
      MEGALOOM_UNROLL
      for (int i = 0; kAdds && i < 4; ++i) own[i] = sums[first + 4 * half + i];
      mma(own, a, b.word[2 * half], b.word[2 * half + 1]);
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) sums[first + 4 * half + i] = own[i];
    }
  }
}

}  // namespace megaloom::device
