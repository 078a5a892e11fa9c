#pragma once

// The records of a grouping's table. core/ir/grouping.h has its layout.

#include "codegen/device/runtime/math.cuh"

namespace megaloom::device {

/// One of a token's rows, in a tensor that may have one for each slot.
struct Member {
  static MEGALOOM_DEVICE Member of(int token, int slot = 0) { return {static_cast<u32>(token << 8 | slot)}; }

  [[nodiscard]] MEGALOOM_DEVICE u32 offset(u32 token_stride, u32 slot_stride) const {
    return (packed >> 8) * token_stride + packed % 256 * slot_stride;
  }

  u32 packed;
};

/// Some members of one group.
struct alignas(8) Block {
  [[nodiscard]] MEGALOOM_DEVICE bool is_void() const { return members <= 0; }

  int first_member;
  short group;
  short members;
};

struct PrefixSum {
  [[nodiscard]] MEGALOOM_DEVICE u32 blocks() const { return words[0]; }
  [[nodiscard]] MEGALOOM_DEVICE u32 first_block(int group) const { return words[1 + group]; }
  [[nodiscard]] MEGALOOM_DEVICE u32 blocks_of(int group) const { return words[2 + group] - words[1 + group]; }

  u32* words;
};

}  // namespace megaloom::device
