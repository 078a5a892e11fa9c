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

/// One lane's part of a wgmma: the two rows of A that it has sums of, and where B lies.
struct WgmmaLane {
  WgmmaLane(const std::array<MmaLane, 32>& lanes, int lane, float* lane_sums, int b_count, const char* b_rows,
            int fragment);
  /// Reads B, and adds to the sums.
  void operator()() const;

  std::array<std::array<float, 16>, 2> a{};
  float* sums;
  int columns;
  const char* rows;
  int k;
  int first_column;
};

}  // namespace megaloom::emulator
