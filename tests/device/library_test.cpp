// Compiles the tile library as host code, which puts it under the compiler's warnings and clang-tidy.

#include <gmock/gmock.h>

#include <array>

#define MEGALOOM_EMULATED
namespace megaloom::device {
constexpr int kOperands = 11;
constexpr int kControlBytes = 2048;
constexpr bool kDecoder = true;
constexpr bool kChecksDrafts = true;
constexpr bool kMakesDrafts = false;
constexpr int kPageBytes = 16384;
constexpr int kScratchBytes = 65536;
constexpr int kRanks = 2;
constexpr bool kWide = true;
constexpr bool kTradesRegisters = true;
constexpr bool kSteers = true;
constexpr int kPlaces = 8;
constexpr bool kGroups = true;
constexpr bool kDynamic = true;
constexpr bool kNarrowWeights = true;
constexpr bool kTrace = true;
}  // namespace megaloom::device

#include "codegen/device/runtime/pack.cuh"
#include "codegen/device/runtime/probes.cuh"
#include "codegen/device/runtime/worker.cuh"
#include "codegen/device/tiles/attention.cuh"
#include "codegen/device/tiles/batched_matmul.cuh"
#include "codegen/device/tiles/chunk_attention.cuh"
#include "codegen/device/tiles/chunk_list.cuh"
#include "codegen/device/tiles/combine.cuh"
#include "codegen/device/tiles/custom.cuh"
#include "codegen/device/tiles/delta_net.cuh"
#include "codegen/device/tiles/elementwise.cuh"
#include "codegen/device/tiles/embedding.cuh"
#include "codegen/device/tiles/group.cuh"
#include "codegen/device/tiles/kv_append.cuh"
#include "codegen/device/tiles/latent_absorb.cuh"
#include "codegen/device/tiles/latent_append.cuh"
#include "codegen/device/tiles/latent_attention.cuh"
#include "codegen/device/tiles/latent_expand.cuh"
#include "codegen/device/tiles/linear.cuh"
#include "codegen/device/tiles/pooling.cuh"
#include "codegen/device/tiles/rank_sum.cuh"
#include "codegen/device/tiles/reduce.cuh"
#include "codegen/device/tiles/rms_norm.cuh"
#include "codegen/device/tiles/rope.cuh"
#include "codegen/device/tiles/sample.cuh"
#include "codegen/device/tiles/self_attention.cuh"
#include "codegen/device/tiles/send.cuh"
#include "codegen/device/tiles/staged_linear.cuh"
#include "codegen/device/tiles/top_k.cuh"
#include "codegen/device/tiles/wide_linear.cuh"

namespace megaloom::device {
namespace {

template <Element kElement>
void expect_pairs_come_back(u32 code_bits, u32 (*fields_of)(u32 code)) {
  for (int pair = 0; pair < 4; ++pair) {
    for (u32 bit = 1; bit != 0; bit <<= 1) {
      const u32 codes = bit & both(code_bits);
      std::array<u32, 3> unit{};
      for (int word = 0; word < 3; ++word) unit.at(word) = place_pair(kElement, codes, pair, word);
      const u32 fields = (fields_of(codes % 0x10000) | fields_of(codes >> 16) << 16)
                         << (kElement == Element::kInt4 ? pair % 2 * 4 : 0);
      for (int other = 0; other < 4; ++other)
        EXPECT_EQ(take_pair<kElement>(unit.data(), other), other == pair ? fields : 0);
    }
  }
}

TEST(Codes, GiveEveryBitOfAUnitItsOwnPlace) {
  expect_pairs_come_back<Element::kInt4>(0xF, [](u32 code) { return code; });
  expect_pairs_come_back<Element::kLossless>(0x87FF, [](u32 code) { return code; });
  expect_pairs_come_back<Element::kFp8>(0xFF, [](u32 code) { return as_bits(E4M3::value(code) * 0x1p-120F) >> 16; });
  expect_pairs_come_back<Element::kNvfp4>(0xF, [](u32 code) { return as_bits(E2M1::value(code) * 0x1p-126F) >> 16; });
}

TEST(WaitClock, CountsTheTimeThatItPolledAndNoPause) {
  constexpr u64 kMillisecond = 1'000'000;
  WaitClock clock;
  for (const u64 start : {7'000, 60'000}) {
    for (u64 time = start; time <= start + 500; ++time) clock.advance_to(time * kMillisecond);
  }
  EXPECT_EQ(((u64{clock.waited()} << kWaitShift) + kMillisecond / 2) / kMillisecond, 1000);
}

struct Tries {
  int last = 0;           ///< the token of the latest
  float catching_up = 0;  ///< in the model's steps
};

/// By a model a twelfth of the size, which is right until some token and then always wrong.
Tries tries_over(int tokens, int right_until, int sequences, int chunk) {
  const Speculation speculation = {.drafter = kSmallerModel, .most_drafts = 4, .cost = 0.08F};
  Draft draft = DraftPolicy::of_new_request();
  Tries tries;
  for (int token = 0; token < tokens; ++token) {
    const int drafts = DraftPolicy::worthwhile(draft.acceptance, speculation, sequences);
    const int accepted = token < right_until ? drafts : 0;
    if (drafts == 0) DraftPolicy::sit_out(draft, speculation, sequences, chunk);
    DraftPolicy::learn(draft, drafts, accepted);
    if (drafts == 0) continue;
    const int rows = sequences * greatest(token - tries.last - 1, 0);
    tries.catching_up += speculation.cost * static_cast<float>(rows) / static_cast<float>(chunk);
    tries.last = token += accepted;
  }
  return tries;
}

TEST(DraftPolicy, SpendsUnderAHundredthOnCatchingUpAWrongModel) {
  for (const int chunk : {8, 32, 128}) {
    for (const int sequences : {1, 4})
      EXPECT_LT(tries_over(400, 0, sequences, chunk).catching_up, 4) << sequences << " in chunks of " << chunk;
  }
}

TEST(DraftPolicy, KeepsTryingAModelThatCatchesUpCheaplyOrHasSavedSteps) {
  EXPECT_GT(tries_over(4000, 0, 1, 512).last, 3900);
  EXPECT_GT(tries_over(4000, 50, 1, 8).last, 3900);
  EXPECT_THAT(tries_over(4000, 0, 1, 8).last, testing::AllOf(testing::Gt(20), testing::Lt(100))) << "one more try";
}

}  // namespace
}  // namespace megaloom::device
