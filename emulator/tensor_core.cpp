#include "emulator/tensor_core.h"

#include <cstring>

#include "core/support/numeric.h"

namespace megaloom::emulator {

void multiply_accumulate(std::array<MmaLane, 32>& lanes) {
  std::array<std::array<float, 16>, 16> a{};
  std::array<std::array<float, 8>, 16> b{};
  for (int lane = 0; lane < 32; ++lane) {
    for (int half = 0; half < 2; ++half) {
      const auto element = [half](std::uint32_t pair) { return from_bf16(pair >> 16 * half); };
      const int k = lane % 4 * 2 + half;
      for (int word = 0; word < 4; ++word) a[lane / 4 + word % 2 * 8][k + word / 2 * 8] = element(lanes[lane].a[word]);
      for (int word = 0; word < 2; ++word) b[k + word * 8][lane / 4] = element(lanes[lane].b[word]);
    }
  }
  for (int row = 0; row < 16; ++row) {
    std::array<float, 8> sums{};
    for (int k = 0; k < 16; ++k) {
      for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      lanes[row % 8 * 4 + column / 2].sums[row / 8 * 2 + column % 2] += sums[column];
    }
  }
}

WgmmaLane::WgmmaLane(const std::array<MmaLane, 32>& lanes, int lane, float* lane_sums, const WgmmaOperand& operand)
    : sums(lane_sums), b(operand), first_column(lane % 4 * 2) {
  for (int row = 0; row < 2; ++row) {
    for (int i = 0; i < 16; ++i)
      a[row][i] = from_bf16(lanes[lane / 4 * 4 + i % 8 / 2].a[row + i / 8 * 2] >> 16 * (i % 2));
  }
}

void WgmmaLane::operator()() {
  for (int i = 0; i < 32 && a_rows[0] != nullptr; ++i) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, a_rows[i / 16] + i % 16 / 8 * 256 + i % 8 * 2, 2);
    a[i / 16][i % 16] = from_bf16(bits);
  }
  const auto piece = [this](int row, int index) { return b.rows + 128 * row + 16 * (index ^ row % 8); };
  for (int pair = 0; pair < b.columns / 4; ++pair) {
    const int column = pair / 2 * 8 + first_column + pair % 2;
    std::array<std::uint16_t, 16> values{};
    if (b.slab_bytes == 0) {
      for (int half = 0; half < 2; ++half) std::memcpy(&values[8 * half], piece(column, 2 * b.k + half), 16);
    } else {
      for (int i = 0; i < 16; ++i)
        std::memcpy(&values[i], piece(16 * b.k + i, column % 64 / 8) + column / 64 * b.slab_bytes + column % 8 * 2, 2);
    }
    for (int row = 0; row < 2; ++row) {
      std::array<float, 4> parts{};
      for (int i = 0; i < 16; ++i) parts[i % 4] += a[row][i] * from_bf16(values[i]);
      float& sum = sums[pair / 2 * 4 + row * 2 + pair % 2];
      sum = (b.adds ? sum : 0) + ((parts[0] + parts[1]) + (parts[2] + parts[3]));
    }
  }
}

}  // namespace megaloom::emulator
