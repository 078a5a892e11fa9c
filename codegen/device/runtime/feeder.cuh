#pragma once

// In a wide kernel, three warps copy a product's inputs into stages of its scratch, in wgmma's swizzled layout. Each
// row has its own address, so a gather costs nothing more. They work only while the consumers have a Feed out.

#include "codegen/device/runtime/waits.cuh"

namespace megaloom::device {

/// The start of the scratch of a tile that is fed. Its stages follow.
struct FeedRows {
  static constexpr int kMost = 256;
  static constexpr int kChunkBytes = 128;  ///< of a row, in one stage

  static MEGALOOM_DEVICE FeedRows& get() { return *reinterpret_cast<FeedRows*>(shared_memory() + kControlBytes); }
  static MEGALOOM_DEVICE char* stages() { return shared_memory() + kControlBytes + sizeof(FeedRows); }

  alignas(16) Member members[kMost];
};

/// Tiles differ in how many stages they have, so every feed starts at the first, and each stage has its own parity.
struct StageCursor {
  int index = 0;
  u32 parities = 0;

  [[nodiscard]] MEGALOOM_DEVICE u32 parity() const { return parities >> index & 1; }
  MEGALOOM_DEVICE void advance(int stages) {
    parities ^= 1U << index;
    index = index + 1 == stages ? 0 : index + 1;
  }
};

/// All consumers call this, once they have listed the rows.
MEGALOOM_DEVICE void order_feed(const Feed& feed) {
  if (thread_index() == 0) control().feed = feed;
  sync_with_feeders();
}

MEGALOOM_DEVICE void dismiss_feeders() {
  if constexpr (kWide) order_feed({});
}

/// One thread's part in a feed: the same 16 bytes of a chunk, for every 12th row. Three warps can only keep up with the
/// tensor cores if a copy takes two or three instructions, so every row's offset waits in a register.
class FeedShare {
 public:
  explicit MEGALOOM_DEVICE FeedShare(const Feed& feed) {
    const u32 feeder = thread_index() - kBlockThreads;
    const u32 first = feeder / 8;
    piece_ = 16 * static_cast<int>(feeder % 8);
    rows_ = ceil_div(feed.rows - static_cast<int>(first), kRowStep);
    MEGALOOM_UNROLL
    for (u32 i = 0; i < 2; ++i) places_[i] = first * FeedRows::kChunkBytes + 16 * (feeder % 8 ^ (first + 4 * i) % 8);
    MEGALOOM_UNROLL
    for (int i = 0; i < kMostRows; ++i) {
      if (i < rows_)
        offsets_[i] = FeedRows::get().members[first + i * kRowStep].offset(feed.token_stride, feed.slot_stride);
    }
  }

  MEGALOOM_DEVICE void copy(const Feed& feed, int first_byte, char* stage) const {
    const bool present = first_byte + piece_ < feed.bytes;
    const char* source = feed.source + (present ? first_byte + piece_ : 0);
    MEGALOOM_UNROLL
    for (int i = 0; i < kMostRows; ++i) {
      if (i % 6 == 0 && i >= rows_) break;
      if (i < rows_)
        copy_async(stage + places_[i % 2] + i * kRowStep * FeedRows::kChunkBytes, source + offsets_[i], present);
    }
  }

 private:
  static constexpr int kRowStep = kFeeders / 8;
  static constexpr int kMostRows = ceil_div(FeedRows::kMost, kRowStep);

  int piece_;
  int rows_;
  u32 places_[2];  ///< in a stage, for even and odd turns: the swizzle repeats every 8 rows
  u32 offsets_[kMostRows] = {};
};

MEGALOOM_DEVICE void run_feeder(const LaunchArgs& args) {
  for (StageCursor stage;; stage.index = 0) {
    sync_with_feeders();
    const Feed feed = control().feed;
    if (feed.rows == 0) return;
    const FeedShare share(feed);
    MEGALOOM_NO_UNROLL
    for (int repeat = 0; repeat < feed.repeats; ++repeat) {
      MEGALOOM_NO_UNROLL
      for (int byte = 0; byte < feed.bytes; byte += FeedRows::kChunkBytes, stage.advance(feed.stages)) {
        await_barrier(args, control().stage_empty[stage.index], stage.parity() ^ 1);
        share.copy(feed, byte, FeedRows::stages() + stage.index * feed.stage_bytes);
        barrier_arrive_after_copies(control().stage_full[stage.index]);
      }
    }
  }
}

}  // namespace megaloom::device
