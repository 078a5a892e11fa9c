#include "manifest/numbers.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <vector>

namespace megaloom::abi {
namespace {

TEST(Minifloats, HaveTheValuesOfTheirStandards) {
  const std::vector<float> e2m1 = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (u32 code = 0; code < 16; ++code) EXPECT_EQ(E2M1::value(code), code < 8 ? e2m1[code] : -e2m1[code - 8]);
  EXPECT_EQ(E4M3::value(0x01), 0x1p-9F);
  EXPECT_EQ(E4M3::value(0x38), 1);
  EXPECT_EQ(E4M3::value(0xFE), -448);
  EXPECT_TRUE(std::isnan(E4M3::value(0x7F)));
  EXPECT_EQ(Float16::value(0x0001), 0x1p-24F);
  EXPECT_EQ(Float16::value(0x7BFF), 65504);
  EXPECT_EQ(Float16::value(0xFC00), -INFINITY);
  EXPECT_TRUE(std::isnan(Float16::value(0x7C01)));
}

template <class Format>
void expect_ties_go_to_even(u32 largest) {
  for (u32 code = 0; code < largest; ++code) {
    const float between = (Format::value(code) + Format::value(code + 1)) / 2;
    EXPECT_EQ(Format::nearest(std::nextafter(between, 0.0F)), code);
    EXPECT_EQ(Format::nearest(between), code + code % 2);
    EXPECT_EQ(Format::nearest(std::nextafter(between, 1e9F)), code + 1);
  }
  EXPECT_EQ(Format::value(Format::nearest(-1e9F)), -Format::value(largest));
}

TEST(Minifloats, RoundToNearestAndSaturate) {
  expect_ties_go_to_even<E2M1>(7);
  expect_ties_go_to_even<E4M3>(0x7E);
}

TEST(Noise, OfAMatrixIsGaussian) {
  constexpr int kCount = 4'000'000;
  const Noise noise = {7, 0, std::numbers::sqrt3_v<float>, 1};
  double squares = 0;
  double within_one = 0;
  int tiny = 0;
  for (int index = 0; index < kCount; ++index) {
    const double size = std::abs(noise.at(index));
    squares += size * size;
    within_one += size < 1 ? 1 : 0;
    tiny += size < 0x1p-13 ? 1 : 0;
  }
  EXPECT_NEAR(squares / kCount, 1, 0.01);
  EXPECT_NEAR(within_one / kCount, 0.683, 0.01);
  EXPECT_NEAR(tiny, 390, 70);  // as many as lossless packing would have to patch
}

}  // namespace
}  // namespace megaloom::abi
