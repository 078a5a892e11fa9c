#include "core/compile.h"
#include "core/support/files.h"
#include "core/verify/verify.h"
#include "emulator/emulated_device.h"
#include "tests/support/state_checks.h"

namespace megaloom::test {
namespace {

/// Each compiles a kernel, so the others run on demand, and on a GPU.
std::vector<StatefulCase> emulated_cases() {
  std::vector<StatefulCase> cases = stateful_cases();
  if (environment("MEGALOOM_ALL_CASES") != "1") cases.resize(4);
  return cases;
}

struct StatefulLayer : testing::TestWithParam<StatefulCase> {};

TEST_P(StatefulLayer, MatchesTheReference) {
  expect_case_is_right(*emulator::make_device(4), build_for_emulator, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Each, StatefulLayer, testing::ValuesIn(emulated_cases()), testing::PrintToStringParamName());

TEST(RecurrentState, IsResetForANewRequestAndSurvivesPreemption) {
  expect_recurrent_state_survives_preemption(*emulator::make_device(2), build_for_emulator);
}

TEST(RecurrentState, HasOneOwnerAsFarAsTheVerifierCanProve) {
  const auto flaw_with = [](const std::function<void(Access&)>& change) {
    Plan plan = compile(tiny_model(with_delta_net()).graph, {}, {.workers = 4, .batch = 2});
    std::vector<Access>& all = std::ranges::find(plan.grids, "delta_net", &TaskGrid::role)->accesses;
    change(*std::ranges::find(all, AccessMode::kUpdate, &Access::mode));
    return find_flaw(plan).value_or("none");
  };
  EXPECT_TRUE(
      contains(flaw_with([](Access& state) { state.mode = AccessMode::kStream; }), "only the task that updates it"));
  EXPECT_TRUE(contains(flaw_with([](Access& state) { state.region[1] = Span::all(); }), "writes too"));
  EXPECT_TRUE(contains(flaw_with([](Access& state) { state.region[2].limit = 16; }), "never written"));
}

TEST(RecurrentState, CountsTwiceInTheFloorWhateverTheContext) {
  const Workload workload = tiny_model(with_delta_net()).cut(1);
  const auto floor_at = [&](int batch, int context, const char* tiles) {
    return compile(workload.graph, {{"tiles", tiles}}, {.workers = 4, .batch = batch, .context = context})
        .floor_bytes();
  };
  constexpr int64_t kStateBytes = 4 * (48 * 32 * 4 + 3 * (2 * 32 + 48) * 2);
  for (const char* tiles : {"mma", "wgmma"}) {
    EXPECT_EQ(floor_at(1, 1000, tiles), floor_at(1, 10, tiles));
    EXPECT_EQ(floor_at(3, 10, tiles) - floor_at(2, 10, tiles), 2 * kStateBytes) << tiles;
  }
}

TEST(Windows, KeepFewPagesAndStillSharePrefixes) {
  expect_windows_keep_few_pages(*emulator::make_device(2), build_for_emulator);
}

TEST(Windows, TakeNoMoreMemoryAtALongerContext) {
  const Workload workload = tiny_model({{"model_type", R"("mistral")"}, {"sliding_window", "100"}});
  const Plan plan = compile(workload.graph, {}, {});
  EXPECT_EQ(plan.resident_bytes({4, 4096}), plan.resident_bytes({4, 512}));
  EXPECT_GT(plan.resident_bytes({4, 512}), plan.resident_bytes({4, 64}));
}

TEST(StatefulModels, AreRefusedByNameWhereTheyCannotRun) {
  const auto plan = [](const Settings& model, const Knobs& knobs) {
    return [=] { compile(tiny_model(model).graph, knobs, {}); };
  };
  EXPECT_TRUE(refuses("linear_key_head_dim is 24", plan(with_delta_net({{"linear_key_head_dim", "24"}}), {})));
  EXPECT_TRUE(refuses("linear_num_key_heads is 3", plan(with_delta_net({{"linear_num_key_heads", "3"}}), {})));
  EXPECT_TRUE(
      refuses("1 key heads of DeltaNet", plan(with_delta_net({{"linear_num_key_heads", "1"}}), {{"devices", "0,0"}})));
  EXPECT_TRUE(refuses("kv_lora_rank is 100", plan(with_latents({{"kv_lora_rank", "100"}}), {})));
  EXPECT_TRUE(refuses("up to 32 heads", plan(with_latents({{"num_attention_heads", "64"}}), {})));
  EXPECT_TRUE(refuses("bfloat16 only", [] {
    Graph graph = tiny_model(with_latents()).graph;
    apply({.kv_cache = "fp8"}, graph);
  }));
}

}  // namespace
}  // namespace megaloom::test
