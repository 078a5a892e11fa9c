#pragma once

// In a wide kernel, three warps copy a product's inputs into stages of its scratch, in wgmma's swizzled layout. Each
// row has its own address, so they can gather. For adjacent rows, one of them orders boxes from the copy engine.
// They work only while the consumers have a Feed out.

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
  /// A whole feed.
  MEGALOOM_DEVICE void skip(int count, int stages) {
    parities ^= (count / stages % 2 * ((1U << stages) - 1)) ^ ((1U << count % stages) - 1);
  }
};

/// Where piece `piece` of a row lies in a stage.
MEGALOOM_DEVICE u32 swizzled(u32 row, u32 piece) { return row * FeedRows::kChunkBytes + 16 * (piece ^ row % 8); }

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

class Feeder : public TaskView {
 public:
  explicit MEGALOOM_DEVICE Feeder(const LaunchArgs& args) : TaskView(args) {}

  template <class Tiles>
  MEGALOOM_DEVICE void serve() {
    for (int map = thread_index() - kBlockThreads; kWide && kHasBulkCopy && map < args_.map_count; map += kFeeders)
      acquire_map(args_.maps + map);
    for (; kWide; stage_.index = 0) {
      sync_warp();
      sync_with_feeders();
      const Feed feed = control().feed;
      if (feed.rows == 0 && feed.own.tokens == 0) return;
      if (feed.rows > 0) {
        copy_rows(feed);
      } else {
        slot_.index = feed.own.slot;
        tokens_ = feed.own.tokens;
        Tiles::dispatch(slot().op.tile, *this);
      }
    }
  }

  template <class Tile>
  MEGALOOM_DEVICE void run() {
    if constexpr (requires { Tile::feed(*this, 0); }) Tile::feed(*this, control().feed.own.argument);
  }

  /// Waits for the next stage to be free, and returns its index.
  MEGALOOM_DEVICE int open_stage() {
    await_barrier(args_, control().stage_empty[stage_.index], stage_.parity() ^ 1);
    return stage_.index;
  }
  MEGALOOM_DEVICE void close_stage(int stages) {
    barrier_arrive_after_copies(control().stage_full[stage_.index]);
    stage_.advance(stages);
  }

  /// Some rows of a mapped operand, some times over. Its columns go in pairs of chunks, the last of which may be zeros.
  template <int kStages, int kStageRows, int kBoxRows>
  MEGALOOM_DEVICE void copy_boxes(int operand, int first_row, int rows, int begin, int end, int repeats) {
    constexpr int kColumns = FeedRows::kChunkBytes / 2;
    const char* map = row(operand);
    const int chunks = 2 * ceil_div(end - begin, 2 * kColumns);
    if (from_first_lane(thread_index()) != kBlockThreads || !is_elected())
      return stage_.skip(repeats * chunks, kStages);
    fence_copy_engine();  // ordinary stores wrote the rows
    MEGALOOM_NO_UNROLL
    for (int repeat = 0; repeat < repeats; ++repeat) {
      MEGALOOM_NO_UNROLL
      for (int chunk = 0; chunk < chunks; ++chunk, stage_.advance(kStages)) {
        char* stage = FeedRows::stages() + open_stage() * kStageRows * FeedRows::kChunkBytes;
        Barrier& full = control().stage_full[stage_.index];
        fence_shared_async();
        barrier_arrive(full, kFeeders - 1);
        barrier_arrive_expecting(full, round_up(rows, kBoxRows) * FeedRows::kChunkBytes);
        MEGALOOM_UNROLL
        for (int first = 0; first < kStageRows; first += kBoxRows) {
          if (first < rows)
            copy_box(stage + first * FeedRows::kChunkBytes, map, first_row + first, begin + chunk * kColumns, full);
        }
      }
    }
  }

 private:
  /// In pairs of chunks, the last of which may be zeros.
  MEGALOOM_DEVICE void copy_rows(const Feed& feed) {
    const FeedShare share(feed);
    const int end = round_up(feed.bytes, 2 * FeedRows::kChunkBytes);
    MEGALOOM_NO_UNROLL
    for (int repeat = 0; repeat < feed.repeats; ++repeat) {
      MEGALOOM_NO_UNROLL
      for (int byte = 0; byte < end; byte += FeedRows::kChunkBytes) {
        share.copy(feed, byte, FeedRows::stages() + open_stage() * feed.stage_bytes);
        close_stage(feed.stages);
      }
    }
  }

  StageCursor stage_;
};

}  // namespace megaloom::device
