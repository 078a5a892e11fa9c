#include <atomic>
#include <cmath>

#include "core/support/files.h"
#include "emulator/emulated_device.h"
#include "manifest/error.h"
#include "profiler/measure/replay.h"
#include "tests/support/serving_checks.h"
#include "validate/checker.h"

namespace megaloom::test {
namespace {

Workload small_model() {
  return tiny_model({{"hidden_size", "64"}, {"intermediate_size", "64"}, {"num_hidden_layers", "1"}});
}

TEST(Serving, RequestsWaitForPagesAndNoneIsLostOrCorrupted) {
  expect_requests_survive_a_full_cache(*emulator::make_device(), build_for_emulator, 60);
}

TEST(Serving, EveryBucketTakesThePinsThatItCanWhateverTheirOrder) {
  const Knobs pinned = {{"scheduler", "dynamic"}, {"early_push", "off"}, {"signal", "counter"}};
  for (const Plan& plan : plan_buckets(tiny_model().graph, pinned, {{.workers = 4, .batch = 8, .context = 64}, 100})) {
    EXPECT_EQ(plan.chosen_knobs().at("early_push"), "off") << plan.target.batch;
  }
}

TEST(Serving, AHungStepGivesNoToken) {
  expect_a_hung_step_gives_no_token(*emulator::make_device(), build_for_emulator);
}

TEST(Serving, DrawsAsTheReferenceDoes) {
  expect_draws_match_the_reference(*emulator::make_device(), build_for_emulator, 3001);
}

TEST(Serving, CompilesNothingForAnyBatchAndGivesEachRequestItsSoloLogits) {
  static std::atomic<int> builds = 0;
  const KernelBuilder counting = [](const Plan& plan) {
    ++builds;
    return build_for_emulator(plan);
  };
  const Workload workload = small_model();
  const EngineShape shape = {{kMaxSequences, 40}, 128};
  const auto device = emulator::make_device(2);
  ServedModel served(*device, counting, workload, plan_buckets(workload.graph, {}, shape.buckets({2})), shape.cache);
  const int built = builds;

  GenerationRequest request = {{}, 1};
  for (int batch = 1; batch <= kMaxSequences; ++batch) {
    request.prompts.push_back({batch});
    ASSERT_EQ(served.generate(request).back().tokens.size(), 1);
  }
  EXPECT_EQ(builds, built);

  GenerationRequest crowd = {{}, 3, {}, true};
  for (int index = 0; index < 20; ++index) crowd.prompts.emplace_back(1 + index * 7 % 33, index);
  const std::vector<Generated> together = served.generate(crowd);
  for (const int index : {0, 9, 19}) {
    const Generated alone = served.generate({{crowd.prompts[index]}, 3, {}, true}).front();
    EXPECT_EQ(alone.tokens, together[index].tokens);
    EXPECT_LT(relative_error(together[index].logits, alone.logits), 0.02);
  }
}

TEST(Serving, ReturnsToTheHostOnlyToChangeBucketAndRefusesWhatCanNeverFit) {
  const Workload workload = small_model();
  const EngineShape shape = {{1, 100, 64}, 16};
  const auto device = emulator::make_device();
  const std::vector<Plan> buckets = plan_buckets(workload.graph, {}, shape.buckets(device->chip()));
  check_buckets(*device, build_for_emulator, workload, buckets);
  ServedModel served(*device, build_for_emulator, workload, buckets, shape.cache);
  const ReplayResult result = replay(served.engine(), {{"one", 40, 20}}, 200);
  EXPECT_EQ(result.output_tokens, 20);
  EXPECT_EQ(result.launches, 3) << "one to learn the bucket, one for the prompt's chunks, one for all of the decoding";
  EXPECT_TRUE(refuses("the long one: can never fit", [&] { served.engine().submit({"the long one", {1, 2}, 64}); }));
}

TEST(Sampling, FollowsTheDistributionThatItsSettingsDescribe) {
  const std::vector<float> scores = {std::log(0.1F), std::log(0.5F), std::log(0.15F), std::log(0.25F)};
  const auto expect_shares = [&](Sampling sampling, const std::vector<double>& expected) {
    std::vector<double> shares(scores.size());
    for (sampling.seed = 0; sampling.seed < 20000; ++sampling.seed)
      shares.at(draw_token(scores, sampling, 7)) += 1.0 / 20000;
    for (std::size_t token = 0; token < shares.size(); ++token) EXPECT_NEAR(shares[token], expected[token], 0.012);
  };
  expect_shares({1}, {0.1, 0.5, 0.15, 0.25});
  expect_shares({0.5F}, {0.029, 0.725, 0.065, 0.181});
  expect_shares({1, 3}, {0, 0.556, 0.167, 0.278});
  expect_shares({1, 0, 0.7F}, {0, 0.667, 0, 0.333});
  expect_shares({1, 2, 0.6F}, {0, 1, 0, 0});
  EXPECT_EQ(draw_token(std::vector<float>{NAN, NAN}, {}, 0), -1);
}

}  // namespace
}  // namespace megaloom::test
