// Compiles the tile library as host code, which puts it under the compiler's warnings and clang-tidy.

#include <gtest/gtest.h>

#include <set>

#define MEGALOOM_EMULATED
namespace megaloom::device {
constexpr int kOperands = 11;
constexpr int kControlBytes = 2048;
constexpr bool kDecoder = true;
constexpr int kPageBytes = 16384;
constexpr int kScratchBytes = 65536;
constexpr int kRanks = 2;
constexpr bool kWide = true;
constexpr bool kGroups = true;
constexpr bool kDynamic = true;
constexpr bool kTrace = true;
}  // namespace megaloom::device

#include "codegen/device/runtime/pack.cuh"
#include "codegen/device/runtime/probes.cuh"
#include "codegen/device/runtime/worker.cuh"
#include "codegen/device/tiles/attention.cuh"
#include "codegen/device/tiles/chunk_attention.cuh"
#include "codegen/device/tiles/combine.cuh"
#include "codegen/device/tiles/custom.cuh"
#include "codegen/device/tiles/elementwise.cuh"
#include "codegen/device/tiles/embedding.cuh"
#include "codegen/device/tiles/group.cuh"
#include "codegen/device/tiles/kv_append.cuh"
#include "codegen/device/tiles/linear.cuh"
#include "codegen/device/tiles/rank_sum.cuh"
#include "codegen/device/tiles/reduce.cuh"
#include "codegen/device/tiles/rms_norm.cuh"
#include "codegen/device/tiles/rope.cuh"
#include "codegen/device/tiles/sample.cuh"
#include "codegen/device/tiles/self_attention.cuh"
#include "codegen/device/tiles/send.cuh"
#include "codegen/device/tiles/top_k.cuh"
#include "codegen/device/tiles/wide_linear.cuh"
#include "core/reference/weight_source.h"

namespace megaloom::device {
namespace {

TEST(Fragments, PlaceEveryElementOnce) {
  std::set<u64> offsets;
  for (u32 row = 0; row < 32; ++row) {
    for (u32 column = 0; column < 48; ++column) offsets.insert(fragment_offset(row, column, 40));
  }
  EXPECT_EQ(offsets.size(), 32 * 48);
  EXPECT_EQ(*offsets.rbegin(), 32 * 48 - 1);
}

TEST(WaitClock, CountsTheTimeThatItPolledAndNoPause) {
  constexpr u64 kMillisecond = 1'000'000;
  WaitClock clock;
  for (const u64 start : {7'000, 60'000}) {
    for (u64 time = start; time <= start + 500; ++time) clock.advance_to(time * kMillisecond);
  }
  EXPECT_EQ(((u64{clock.waited()} << kWaitShift) + kMillisecond / 2) / kMillisecond, 1000);
}

TEST(RandomWeights, AreTheReferencesToTheBit) {
  const WeightPart part = {.name = "some.weight", .mean = 1, .spread = 0.37F};
  std::vector<float> expected(5000);
  WeightSource().read(part, 100, expected);
  for (u64 i = 0; i < expected.size(); ++i) {
    ASSERT_EQ(low_bf16(pack_bf16(random_value(random_seed(part), 100 + i, part.mean, part.spread), 0)), expected[i]);
  }
}

}  // namespace
}  // namespace megaloom::device
