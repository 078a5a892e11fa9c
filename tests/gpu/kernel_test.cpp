#include <set>

#include "core/compile.h"
#include "profiler/measure/bench.h"
#include "runtime/engine/generate.h"
#include "tests/gpu/gpu.h"
#include "tests/support/candidates.h"
#include "tests/support/graphs.h"
#include "tests/support/kernel_checks.h"
#include "tests/support/sampling_checks.h"
#include "tests/support/serving_checks.h"
#include "tests/support/step_shapes.h"
#include "validate/served_model.h"
#include "validate/session.h"

namespace megaloom::test {
namespace {

struct RandomKernelOnGpu : Gpu, testing::WithParamInterface<unsigned> {};

TEST_P(RandomKernelOnGpu, MatchesTheReference) {
  std::mt19937 random(100 + GetParam());
  const Settings settings = random_model(random);
  const Workload workload = tiny_model(settings);
  const std::array<std::pair<int, int>, 10> shapes = {
      {{1, 1}, {2, 2}, {4, 4}, {5, 5}, {8, 8}, {17, 17}, {64, 3}, {128, 128}, {200, 1}, {512, 9}}};
  const auto [batch, sequences] = shapes.at(GetParam());
  const Target target = {
      .workers = device->workers(), .arch = device->arch(), .batch = batch, .context = 1500, .sequences = sequences};
  const Plan plan = random_plan(workload.graph, target, {}, random);
  EXPECT_LT(error_against_reference(*device, build_for_gpu, workload, plan, random), kRoundingError)
      << tiny_config(settings) << to_text(plan.chosen_knobs());
}

TEST_P(RandomKernelOnGpu, OfAGraphFileMatchesTheReference) {
  expect_random_graph_is_right(*device, build_for_gpu, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomKernelOnGpu, testing::Range(0U, 10U));

struct ShapeOnGpu : Gpu, testing::WithParamInterface<StepShape> {};

TEST_P(ShapeOnGpu, MatchesTheReference) { expect_shape_is_right(*device, build_for_gpu, GetParam()); }

INSTANTIATE_TEST_SUITE_P(Each, ShapeOnGpu, testing::ValuesIn(step_shapes()), testing::PrintToStringParamName());

struct RandomMixtureOnGpu : Gpu, testing::WithParamInterface<unsigned> {};

TEST_P(RandomMixtureOnGpu, MatchesTheReference) {
  std::mt19937 random(200 + GetParam());
  const Settings settings = random_mixture(random);
  const Workload workload = tiny_model(settings);
  const std::array<std::pair<int, int>, 6> shapes = {{{1, 1}, {8, 8}, {3, 3}, {128, 128}, {512, 2}, {40, 40}}};
  const auto [batch, sequences] = shapes.at(GetParam());
  const Target target = {
      .workers = device->workers(), .arch = device->arch(), .batch = batch, .context = 100, .sequences = sequences};
  const Knobs pinned = {{"launch", "megakernel"},
                        {"scheduler", std::array{"static", "dynamic", "hybrid"}.at(GetParam() % 3)}};
  const Plan plan = random_plan(workload.graph, target, pinned, random);
  EXPECT_LT(error_against_reference(*device, build_for_gpu, workload, plan, random), kRoundingError)
      << tiny_config(settings) << to_text(plan.chosen_knobs());
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomMixtureOnGpu, testing::Range(0U, 6U));

struct Soak : Gpu, testing::WithParamInterface<std::pair<int, int>> {};

// Tokens are drawn, so they and their experts keep changing, and any wrong logit soon changes all that follows.
TEST_P(Soak, EverySchedulerAgreesWithBarriersOnEveryStep) {
  const auto [batch, steps] = GetParam();
  constexpr int kLength = 200;
  const Workload workload =
      tiny_model(with_experts({{"vocab_size", "2000"}, {"num_experts", "16"}, {"num_experts_per_tok", "4"}}));
  GenerationRequest request = {.new_tokens = kLength, .sampling = {.temperature = 0.5F}};
  for (int index = 0; index < steps / kLength * batch; ++index) request.prompts.push_back({index % 2000});
  const auto generate_with = [&, sequences = batch](const Knobs& knobs) {
    const Plan plan =
        compile(workload.graph, knobs, {.workers = device->workers(), .arch = device->arch(), .batch = sequences});
    return ServedModel(*device, build_for_gpu, workload, {plan}, {sequences, kLength}).generate(request);
  };
  const std::vector<Generated> expected = generate_with({{"launch", "barriers"}});
  EXPECT_GT(std::set(expected[0].tokens.begin(), expected[0].tokens.end()).size(), kLength / 2);
  for (const Knobs& knobs : {Knobs{{"scheduler", "static"}}, Knobs{{"scheduler", "dynamic"}},
                             Knobs{{"scheduler", "hybrid"}, {"early_push", "off"}, {"queue_shards", "4"}}}) {
    EXPECT_TRUE(generate_with(knobs) == expected) << to_text(knobs);
  }
}

INSTANTIATE_TEST_SUITE_P(BatchAndSteps, Soak, testing::Values(std::pair(4, 100'000), std::pair(12, 10'000)));

/// Every token of waves of up to 12 requests of all lengths. The batch shrinks as they end, through four kernels.
std::vector<int> serve_waves(runtime::Device& device, const Knobs& knobs, int steps) {
  const Workload workload = tiny_model();
  const EngineShape shape = {{12, 256}, 16};
  ServedModel served(device, build_for_gpu, workload, plan_buckets(workload.graph, knobs, shape.buckets(device.chip())),
                     shape.cache);
  std::mt19937 random(0);
  const auto draw = [&random](unsigned most) { return 1 + static_cast<int>(random() % most); };
  std::vector<int> tokens;
  while (steps > 0) {
    int longest = 0;
    std::vector<runtime::Request> requests;
    for (int left = draw(12); left > 0; --left) {
      const int length = draw(250);
      longest = std::max(longest, length);
      requests.push_back({"", std::vector(draw(3), draw(199)), length, true, to_abi({1, 0, 1, random()}, 0)});
    }
    runtime::generate(served.engine(), requests, [&](std::size_t /*index*/, const runtime::Event& event) {
      tokens.push_back(event.token);
      return true;
    });
    steps -= longest;
  }
  return tokens;
}

TEST_F(Gpu, AMillionStepsOfChangingTokensAndBatchAgreeWithBarriers) {
  constexpr int kSteps = 1'000'000;
  const std::vector<int> expected = serve_waves(*device, {{"launch", "barriers"}}, kSteps);
  EXPECT_GT(expected.size(), kSteps);
  EXPECT_EQ(std::set(expected.begin(), expected.end()).size(), 200);
  EXPECT_TRUE(serve_waves(*device, {}, kSteps) == expected);
}

// The prompts keep the tokens changing: on fixed input, a stale read would look like a fresh one.
TEST_F(Gpu, AThousandStepsRepeatBitForBitAndAgreeWithBarriers) {
  const Workload workload = open_workload("smollm2-135m").cut(6);
  GenerationRequest request = {{{}, {}, {}}, 200, {}, true};
  std::mt19937 random(0);
  for (int i = 0; i < 1500; ++i) request.prompts[i < 800 ? 0 : 1 + i % 2].push_back(static_cast<int>(random() % 49152));
  const auto expected = generate_on(*device, build_for_gpu, workload, {{"launch", "barriers"}}, request);
  for (const Knobs& knobs : {Knobs{}, Knobs{}, Knobs{{"signal", "counter"}}, Knobs{{"launch", "graph"}}}) {
    EXPECT_TRUE(generate_on(*device, build_for_gpu, workload, knobs, request) == expected) << to_text(knobs);
  }
}

// Only at full width do a worker's reads queue up for long enough that a copy can overtake them.
TEST_F(Gpu, WideStepsRepeatBitForBit) {
  const Workload workload = open_workload("qwen3-8b").cut(4);
  for (const auto& [batch, sequences] : {std::pair(8, 8), std::pair(512, 1)}) {
    const Target target = {
        .workers = device->workers(), .arch = device->arch(), .batch = batch, .context = 1024, .sequences = sequences};
    const Kernel kernel = build_for_gpu(compile(workload.graph, {}, target));
    Residence residence(*device, kernel, *workload.weights, {sequences, target.context});
    residence.seed_cache(workload.graph);
    Session session(residence, workload.graph, kernel);
    std::vector<Row> rows(batch);
    for (int row = 0; row < batch; ++row) rows[row] = {row % sequences, 512 + row / sequences, row};
    session.step(rows);
    const std::vector<float> expected = session.logits(batch - 1);
    for (int step = 0; step < 300; ++step) {
      session.repeat();
      ASSERT_TRUE(session.logits(batch - 1) == expected) << "step " << step << " of " << batch << " tokens";
    }
  }
}

TEST_F(Gpu, TenThousandRandomRequestsLeakNoPage) {
  expect_requests_survive_a_full_cache(*device, build_for_gpu, 10'000);
}

TEST_F(Gpu, DrawsAsTheReferenceDoes) { expect_draws_match_the_reference(*device, build_for_gpu, 150'001); }

TEST_F(Gpu, DrawsExactlyFromAnyLogits) {
  expect_exact_draws(*device, build_for_gpu, 151'936, 1);
  expect_exact_draws(*device, build_for_gpu, 30'001, 19);
  expect_seeds_keep_their_draws(*device, build_for_gpu);
}

TEST_F(Gpu, TakesRequestsAndCancellationsWhileTheKernelRuns) {
  const Workload workload = tiny_model();
  const EngineShape shape = {{2, 4096}};
  const Plan plan = compile(workload.graph, {}, {.workers = device->workers(), .arch = device->arch(), .batch = 2});
  ServedModel served(*device, build_for_gpu, workload, {plan}, shape.cache);
  runtime::Engine& engine = served.engine();
  const runtime::RequestId endless = engine.submit({"endless", {1}, 4096, true});
  std::map<runtime::RequestId, int> tokens;
  while (engine.is_busy()) {
    for (const runtime::Event& event : engine.poll()) {
      if (++tokens[event.request] == 5 && event.request == endless) engine.submit({"late", {2}, 10, true});
      if (event.finish == abi::kLengthReached) engine.cancel(endless);
    }
  }
  EXPECT_EQ(tokens[endless + 1], 10);
  EXPECT_LT(tokens[endless], 4096);
}

TEST_F(Gpu, AHungStepGivesNoToken) { expect_a_hung_step_gives_no_token(*device, build_for_gpu); }

TEST_F(Gpu, SplitsFollowTheRealLength) { expect_one_plan_fits_every_context(*device, build_for_gpu); }

TEST_F(Gpu, RowsOutOfRangeHarmNothing) { expect_bad_rows_harm_nothing(*device, build_for_gpu); }

TEST_F(Gpu, NamesALostSignalAndRecovers) { expect_lost_signals_are_named(*device, build_for_gpu); }

TEST_F(Gpu, RefusesMoreWorkersThanCanBeResident) {
  const Workload workload = tiny_model();
  const Plan plan = compile(workload.graph, {}, {.workers = device->workers() + 1});
  std::mt19937 random(0);
  EXPECT_THROW(error_against_reference(*device, build_for_gpu, workload, plan, random), std::runtime_error);
}

TEST_F(Gpu, BenchTimesEveryBaselineAboveTheFloor) {
  const Workload workload = open_workload("smollm2-135m");
  const std::unique_ptr<Backend> backend = open_gpu();
  const Target target = {.workers = device->workers(), .arch = device->arch(), .context = 128};
  const BenchResult result = bench(*backend, workload, compile(workload.graph, {}, target));
  EXPECT_GT(result.median_us, result.floor_us);
  for (const char* name : {"graph", "barriers", "cublas"}) EXPECT_GT(result.baselines.at(name), result.floor_us);
}

}  // namespace
}  // namespace megaloom::test
