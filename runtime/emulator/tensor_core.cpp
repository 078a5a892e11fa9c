#include "runtime/emulator/tensor_core.h"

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

}  // namespace megaloom::emulator
