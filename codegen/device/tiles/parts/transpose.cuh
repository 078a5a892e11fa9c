#pragma once

#include "codegen/device/runtime/math.cuh"

namespace megaloom::device {

/// Transposes two 8 x 8 matrices of bfloat16, each a word of every lane as in mma's operands, by multiplying the
/// identity with them. That is exact, but an infinity or a NaN spreads along its row of both.
MEGALOOM_DEVICE Words<2> transposed(u32 first, u32 second, int lane) {
  const u32 one = lane / 8 == lane % 4 ? 0x3F80U << lane / 4 % 2 * 16 : 0;
  float sums[4] = {};
  mma(sums, {one, 0, 0, one}, first, second);
  return {pack_bf16(sums[0], sums[1]), pack_bf16(sums[2], sums[3])};
}

}  // namespace megaloom::device
