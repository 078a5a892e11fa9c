#include "core/compile.h"
#include "emulator/emulated_device.h"
#include "tests/support/format_checks.h"
#include "validate/checker.h"
#include "workloads/shapes.h"

namespace megaloom::test {
namespace {

class Format : public testing::TestWithParam<FormatCase> {};

TEST_P(Format, MatchesTheReference) {
  expect_format_matches_the_reference(*emulator::make_device(), build_for_emulator, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Each, Format, testing::ValuesIn(format_cases()), testing::PrintToStringParamName());

TEST(LosslessPacking, ChangesNoBit) {
  for (const int batch : {8, 128})
    expect_lossless_packing_changes_no_bit(*emulator::make_device(), build_for_emulator, batch);
}

TEST(Precision, KeepsQwen3InInt4Under6500MegabytesAndItsHeadInBfloat16) {
  const Plan plan = compile(open_first_layers("qwen3-8b", 0, {"int4"}).graph, {{"packing", "plain"}}, {});
  EXPECT_LT(plan.memory.weight_bytes, 6'500'000'000);
  EXPECT_TRUE(plan.graph[plan.graph.find("lm_head.weight")].format.is_plain());
}

TEST(Precision, SurvivesACutAndHalvesTheCache) {
  const Workload cut = open_first_layers("qwen3-0.6b", 2, {"nvfp4", "fp8"});
  EXPECT_EQ(cut.graph[cut.graph.find("model.layers.1.mlp.up_proj.weight")].format.element, abi::Element::kNvfp4);
  EXPECT_EQ(compile(cut.graph, {}, {}).memory.cache_bytes_per_token, 2 * 2 * 8 * 128);
  EXPECT_EQ(cut.graph.parameters(), open_first_layers("qwen3-0.6b", 2).graph.parameters());
}

TEST(Precision, RefusesGroupsThatDoNotDivideARowOrAShard) {
  Workload ragged = tiny_model({{"intermediate_size", "344"}});
  EXPECT_TRUE(refuses("down_proj.weight has 344 columns", [&] { apply({"int4"}, ragged.graph); }));
  Workload whole = tiny_model();
  apply({"int4"}, whole.graph);
  EXPECT_TRUE(refuses("64 columns of model.layers.0.self_attn.o_proj.weight, which cuts through a group of 128",
                      [&] { compile(whole.graph, {{"devices", "0,0"}}, {}); }));
}

TEST(Checker, AdmitsNarrowFormats) {
  Workload workload = tiny_model({{"num_hidden_layers", "3"}});
  apply(workload.precision = {"int4", "fp8"}, workload.graph);
  const auto device = emulator::make_device();
  const Target target = {.workers = device->workers(), .arch = device->arch(), .batch = 2, .context = 100};
  Checker checker(*device, workload, target, build_for_emulator, {});
  EXPECT_NE(checker.admit(build_for_emulator(compile(workload.graph, {{"tiles", "wgmma"}}, target))), nullptr);
}

}  // namespace
}  // namespace megaloom::test
