#pragma once

#include <array>
#include <cstdint>

#include "emulator/machine.h"

namespace megaloom::emulator {

/// One lane's registers in mma.m16n8k16 with bfloat16 operands.
struct MmaLane {
  std::array<std::uint32_t, 4> a;
  std::array<std::uint32_t, 2> b;
  std::array<float, 4> sums;
};

void multiply_accumulate(std::array<MmaLane, 32>& lanes);

/// One lane's part of a wgmma: the two rows of A that it has sums of, and where B lies.
struct WgmmaLane {
  WgmmaLane(const std::array<MmaLane, 32>& lanes, int lane, float* lane_sums, const WgmmaOperand& operand);
  WgmmaLane(std::array<const char*, 2> rows, int lane, float* lane_sums, const WgmmaOperand& operand)
      : a_rows(rows), sums(lane_sums), b(operand), first_column(lane % 4 * 2) {}
  /// Reads shared memory, and adds to the sums.
  void operator()();

  std::array<std::array<float, 16>, 2> a{};
  std::array<const char*, 2> a_rows{};  ///< if A is yet to be read
  float* sums;
  WgmmaOperand b;
  int first_column;
};

}  // namespace megaloom::emulator
