#include <gmock/gmock.h>

#include "codegen/emit.h"
#include "codegen/host_compiler.h"
#include "codegen/manifest.h"
#include "core/compile.h"
#include "core/ir/print.h"
#include "emulator/emulated_device.h"
#include "manifest/error.h"
#include "tests/support/candidates.h"
#include "tests/support/kernel_checks.h"
#include "tests/support/step_shapes.h"
#include "validate/generate.h"

namespace megaloom::test {
namespace {

class RandomKernel : public testing::TestWithParam<unsigned> {};

// Knobs that change the source are drawn once, and the rest several times over the one compiled library.
TEST_P(RandomKernel, MatchesTheReference) {
  std::mt19937 random(GetParam());
  const Settings settings = random_model(random);
  const Workload workload = tiny_model(settings);
  Target target = {.batch = 1 + static_cast<int>(GetParam() % kMmaTokens), .context = 300};
  Knobs pinned = {{"tiles", "mma"},
                  {"kv_page", GetParam() % 4 == 1 ? "24" : "64"},
                  {"launch", GetParam() % 5 == 4 ? "graph" : "megakernel"},
                  {"fusion", GetParam() % 4 == 3 ? "off" : "on"},
                  {"page_kb", GetParam() % 3 == 2 ? "32" : "16"}};
  for (unsigned round = 0; round < 2; ++round) {
    target.workers = 1 + static_cast<int>(random() % 6);
    pinned["attention.splits"] = std::to_string(GetParam() % 2 == 0 ? 1 : 2 + random() % (round == 0 ? 3 : 18));
    const Plan plan = random_plan(workload.graph, target, pinned, random);
    const auto device = emulator::make_device(target.workers, GetParam() + round);
    EXPECT_LT(error_against_reference(*device, build_for_emulator, workload, plan, random), kRoundingError)
        << tiny_config(settings) << "\n"
        << target.workers << " workers, " << to_text(plan.chosen_knobs());
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomKernel, testing::Range(0U, 12U));

class RandomWideKernel : public testing::TestWithParam<unsigned> {};

TEST_P(RandomWideKernel, MatchesTheReferenceOnChunksAndLargeBatches) {
  std::mt19937 random(GetParam());
  Settings settings = random_model(random);
  if (GetParam() >= 5) settings["intermediate_size"] = "200";  // many tokens are slow to emulate
  const Workload workload = tiny_model(settings).cut(1);
  const std::array<std::pair<int, int>, 8> shapes = {
      {{9, 9}, {17, 2}, {64, 5}, {40, 1}, {3, 3}, {65, 65}, {128, 3}, {300, 2}}};
  const auto [batch, sequences] = shapes.at(GetParam());
  const Target target = {
      .workers = 2 + static_cast<int>(random() % 5), .batch = batch, .context = 200, .sequences = sequences};
  const Knobs pinned = {{"tiles", "wgmma"}, {"kv_page", GetParam() % 2 == 0 ? "16" : "64"}};
  const Plan plan = random_plan(workload.graph, target, pinned, random);
  const auto device = emulator::make_device(target.workers, GetParam());
  EXPECT_LT(error_against_reference(*device, build_for_emulator, workload, plan, random), kRoundingError)
      << tiny_config(settings) << to_text(plan.chosen_knobs());
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomWideKernel, testing::Range(0U, 8U));

class Shape : public testing::TestWithParam<StepShape> {};

TEST_P(Shape, MatchesTheReference) { expect_shape_is_right(*emulator::make_device(), build_for_emulator, GetParam()); }

INSTANTIATE_TEST_SUITE_P(Each, Shape, testing::ValuesIn(step_shapes()), testing::PrintToStringParamName());

TEST(Emulator, SkipsOnlyTheLogitsThatNobodyWants) {
  const Workload workload = tiny_model().cut(1);
  const auto device = emulator::make_device();
  const Kernel kernel =
      build_for_emulator(compile(workload.graph, {}, {.workers = 4, .batch = 70, .context = 70, .sequences = 2}));
  Residence residence(*device, kernel, *workload.weights, {2, 70});
  Session session(residence, workload.graph, kernel);
  std::vector<Row> rows(70);
  for (int row = 0; row < 70; ++row) rows[row] = {row / 66, row % 66, row};
  session.step(rows);
  const std::vector<float> last = session.logits(65);
  const std::vector<float> untouched(last.size());
  ASSERT_NE(session.logits(64), untouched);
  session.keep_last_rows();
  EXPECT_EQ(session.logits(65), last);
  EXPECT_EQ(session.logits(64), untouched);
}

TEST(Emulator, GivesTheSameBitsUnderAnyOrderOfThreadsAndAnySignal) {
  const Workload workload = tiny_model();
  const GenerationRequest request = {{{1, 2, 3, 4}, {9}, {5, 6}}, 4, {}, true};
  const auto expected =
      generate_on(*emulator::make_device(), build_for_emulator, workload, {{"launch", "barriers"}}, request);
  unsigned seed = 0;
  for (const Knobs& knobs : {Knobs{}, {{"signal", "counter"}}, {{"ring_pages", "1"}}, {{"o.signal", "counter"}}}) {
    ++seed;
    const auto device = emulator::make_device(static_cast<int>(seed) + 1, seed);
    EXPECT_EQ(generate_on(*device, build_for_emulator, workload, knobs, request), expected) << to_text(knobs);
  }
}

TEST(Emulator, LoadsStoredWeightsOfEveryType) {
  for (const char* name : {"models/llama2", "models/llama3"}) {
    std::mt19937 random(0);
    const Workload workload = open_workload(fixture(name));
    const Plan plan = compile(workload.graph, {}, {.workers = 4, .context = 20});
    EXPECT_LT(error_against_reference(*emulator::make_device(), build_for_emulator, workload, plan, random),
              kRoundingError);
  }
}

TEST(Emulator, NamesALostSignalAndRecovers) {
  expect_lost_signals_are_named(*emulator::make_device(), build_for_emulator);
}

TEST(Emulator, FaultsOnACopyThatCouldOvertakeReads) {
  const Workload workload = tiny_model().cut(1);
  const Plan plan = compile(workload.graph, {}, {.workers = 2});
  const auto without_fence = [](const Plan& own) {
    std::string source = emit_source(own);
    source.insert(source.find("#include"), "#include \"emulator/primitives.h\"\n#define fence_shared_async()\n");
    return Kernel{make_manifest(own), compile_for_emulator(source).image};
  };
  std::mt19937 random(0);
  EXPECT_THAT([&] { error_against_reference(*emulator::make_device(2, 0), without_fence, workload, plan, random); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("with no fence")));
}

TEST(Emulator, NeverLetsPaddingWinTheArgmax) {
  // With one real row, the rows of zeros beat it whenever its logit is negative.
  for (int size = 1; size <= 16; ++size) {
    const Workload model =
        tiny_model({{"vocab_size", "1"}, {"hidden_size", std::to_string(8 * size)}, {"head_dim", "8"}});
    const auto results = generate_on(*emulator::make_device(), build_for_emulator, model, {}, {{{0}}, 1, {}, true});
    EXPECT_EQ(results[0].tokens, std::vector{0});
    if (results[0].logits[0] < 0) return;
  }
  FAIL() << "no model had a negative logit, so nothing was tested";
}

}  // namespace
}  // namespace megaloom::test
