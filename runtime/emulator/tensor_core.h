#pragma once

#include <array>
#include <cstdint>

namespace megaloom::emulator {

/// One lane's registers in mma.m16n8k16 with bfloat16 operands.
struct MmaLane {
  std::array<std::uint32_t, 4> a;
  std::array<std::uint32_t, 2> b;
  std::array<float, 4> sums;
};

void multiply_accumulate(std::array<MmaLane, 32>& lanes);

}  // namespace megaloom::emulator
