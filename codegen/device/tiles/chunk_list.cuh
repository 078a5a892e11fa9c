#pragma once

// One task lists the rows at which a step's chunks begin, after their count. A row of padding is a chunk of its own.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

template <class Config>
struct ChunkList {
  enum Operands : unsigned char { kOutput };

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    auto* const list = reinterpret_cast<u32*>(consumer.row(kOutput));
    auto& of_warp = scratch<u32[kConsumerWarps]>();
    const int lane = thread_index() % 32;
    u32 count = 0;
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < consumer.tokens(); first += kConsumers) {
      const int token = first + thread_index();
      const bool begins =
          token < consumer.tokens() && (token == 0 || !consumer.place(token).follows(consumer.place(token - 1)));
      u32 before = lane_prefix(begins ? 1 : 0, lane);
      if (lane == 31) of_warp[thread_index() / 32] = before + (begins ? 1 : 0);
      sync_consumers();
      before += count;
      for (int warp = 0; warp < kConsumerWarps; ++warp) {
        if (warp < thread_index() / 32) before += of_warp[warp];
        count += of_warp[warp];
      }
      if (begins) list[1 + before] = token;
      sync_consumers();
    }
    if (thread_index() == 0) list[0] = count;
  }
};

}  // namespace megaloom::device
