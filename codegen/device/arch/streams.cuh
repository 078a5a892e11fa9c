#pragma once

// How a loader fills a ring stage: one thread orders bulk copies, or else a warp copies 16 bytes a lane. All of its
// threads make the same calls.

namespace megaloom::device {

/// Also the arrivals that a stage's barrier counts.
constexpr int kLoaders = kHasBulkCopy ? 1 : 32;

MEGALOOM_DEVICE void begin_stream(Barrier& landed, u32 bytes) {
  if constexpr (kHasBulkCopy) barrier_arrive_expecting(landed, bytes);
}

MEGALOOM_DEVICE void stream(char* destination, const char* source, u32 bytes, Barrier& landed) {
  if constexpr (kHasBulkCopy) {
    bulk_copy(destination, source, bytes, landed);
  } else {
    // One warp keeps up with memory only if a copy is little more than one instruction.
    constexpr u32 kWarpBytes = 16 * kLoaders;
    constexpr u32 kBurstBytes = 8 * kWarpBytes;
    u32 at = thread_index() % kLoaders * 16;
    MEGALOOM_NO_UNROLL
    for (u32 bursts = bytes / kBurstBytes; bursts > 0; --bursts, at += kBurstBytes) {
      MEGALOOM_UNROLL
      for (u32 i = 0; i < kBurstBytes; i += kWarpBytes) copy_async(destination + at + i, source + at + i, true);
    }
    MEGALOOM_NO_UNROLL
    for (; at < bytes; at += kWarpBytes) copy_async(destination + at, source + at, true);
  }
}

MEGALOOM_DEVICE void end_stream(Barrier& landed) {
  if constexpr (!kHasBulkCopy) barrier_arrive_after_copies(landed);
}

}  // namespace megaloom::device
