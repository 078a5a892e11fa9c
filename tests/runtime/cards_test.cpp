// The code for other cards than Hopper: on the emulator, through NVRTC, and through a driver with their limits.

#include "core/ir/cards.h"
#include "codegen/emit.h"
#include "codegen/nvrtc.h"
#include "core/compile.h"
#include "core/support/files.h"
#include "emulator/emulated_device.h"
#include "export/export.h"
#include "profiler/simulator/simulator.h"
#include "tests/support/candidates.h"
#include "validate/served_model.h"
#include "workloads/models/presets.h"
#include "workloads/shapes.h"

namespace megaloom::test {
namespace {

struct EachCard : testing::TestWithParam<const char*> {
  [[nodiscard]] Target step(int batch, int context, int sequences = 0) const {
    Target target = Target::on(card.chip(), batch, context);
    target.sequences = sequences;
    return target;
  }

  Calibration card = open_calibration(GetParam());
};

TEST_P(EachCard, CompilesADecodeAndAPromptKernelWithoutSpills) {
  const Graph graph = open_workload("qwen3-8b").cut(1).graph;
  for (const Target& target : {step(1, 1024), step(512, 512, 1)}) {
    const Binary cubin = compile_cubin(compile(graph, {}, target));
    EXPECT_TRUE(contains(cubin.log, "'" + card.arch.name() + "'"));
    const Resources resources = parse_resources(cubin.log);
    EXPECT_EQ(resources.spill_bytes + resources.stack_bytes, 0) << cubin.log;
  }
}

TEST_P(EachCard, HasRoomForEveryPreset) {
  for (const Preset& preset : presets()) {
    if (preset.part != Preset::Part::kWhole) continue;
    const Graph graph = open_workload(preset.name).cut(6).graph;
    const bool has_wide_heads = preset.name == std::string("gemma-4-26b-a4b");  // 16 keys and values take 32 kB
    for (const Target& target : {step(1, 256), step(24, 256), step(256, 256, 2)}) {
      const Plan plan = compile(graph, {}, target);
      EXPECT_GE(plan.shared.ring_pages, has_wide_heads && card.arch.is_small() ? 1 : 2)
          << preset.name << " at " << target.batch;
    }
  }
}

TEST_P(EachCard, IsPredictedFromItsOwnBandwidthAndSaysThatItIsNotCalibrated) {
  const Plan plan = compile(open_workload("qwen3-8b").cut(4).graph, {}, step(1, 128));
  const double floor_us = static_cast<double>(plan.floor_bytes()) / card.bytes_per_ns / 1e3;
  EXPECT_GT(predict(plan, card), floor_us);
  EXPECT_LT(predict(plan, card), 2 * floor_us);
  EXPECT_TRUE(contains(open_simulator(GetParam())->machine().method, "not calibrated"));

  const TemporaryFolder folder;
  write_file(folder / "card.json", to_json(card));
  EXPECT_EQ(open_calibration(folder / "card.json").chip(), card.chip());
  EXPECT_EQ(arch_named_in(describe_chip(card.name, card.chip())), card.arch);
}

INSTANTIATE_TEST_SUITE_P(, EachCard, testing::Values("a100", "rtx4090", "b200", "rtx5090"),
                         [](const auto& card) { return card.param; });

struct Case {
  const char* name;
  const char* card;
  Settings model;
  Target step;
  Knobs knobs;
  Precision precision;
};

struct CodeOfOtherCards : testing::TestWithParam<Case> {};

TEST_P(CodeOfOtherCards, AgreesWithTheReference) {
  auto [name, card, model, target, knobs, precision] = GetParam();
  Workload workload = tiny_model(model);
  apply(workload.precision = precision, workload.graph);
  target.workers = 3;
  target.arch = arch_like(card);
  std::mt19937 random(1);
  const auto device = emulator::make_device(target.workers, 1, target.arch);
  EXPECT_LT(
      error_against_reference(*device, build_for_emulator, workload, compile(workload.graph, knobs, target), random),
      precision.kv_cache == "fp8" ? 2 * kRoundingError : kRoundingError);
}

const Target kDecode = {.batch = 2, .context = 300};
const Target kPrompts = {.batch = 100, .context = 200, .sequences = 2};
const Settings kLongHeads = {{"head_dim", "128"}, {"num_attention_heads", "2"}, {"num_key_value_heads", "1"}};

INSTANTIATE_TEST_SUITE_P(
    , CodeOfOtherCards,
    testing::Values(
        Case{"DecodeFromReadyQueues", "rtx4090", {}, kDecode, {{"scheduler", "dynamic"}}},
        Case{"ATokensExperts", "rtx4090", with_experts(), {.context = 40}},
        Case{"PromptsWithLongHeads", "rtx4090", kLongHeads, kPrompts},
        Case{"ExpertsInInt4", "a100", with_experts({{"moe_intermediate_size", "128"}}), kPrompts, {}, {"int4"}},
        Case{"ABatchWithAnFp8Cache", "a100", {}, {.batch = 12, .context = 70}, {{"launch", "graph"}}, {"fp8", "fp8"}},
        Case{"PromptsFromTheCopyEngine", "rtx5090", {}, kPrompts}),
    [](const auto& one) { return one.param.name; });

TEST(Like, CompilesOlderCardsToPtxAndNewerOnesForTheGpuAtHand) {
  const auto image_like = [](const char* card) {
    Arch arch = arch_like(card);
    arch.stand_in = 90;
    return compile_cubin(emit_arch(arch) + "#include \"codegen/device/runtime/probes.cuh\"\n", arch);
  };
  EXPECT_TRUE(contains(image_like("rtx4090").image, ".target sm_89"));
  EXPECT_TRUE(contains(image_like("b200").log, "'sm_90a'"));
}

TEST(Watchdog, EndsALaunchEarlyAndChangesNoToken) {
  const Workload workload = tiny_model({{"hidden_size", "64"}, {"intermediate_size", "64"}});
  const GenerationRequest request = {.prompts = {{3}}, .new_tokens = 6};
  const auto serve = [&](int64_t longest_launch_ns) {
    const auto device = emulator::make_device(2, 0, {}, longest_launch_ns);
    const EngineShape shape = shape_for(request, 1);
    ServedModel served(*device, build_for_emulator, workload,
                       plan_buckets(workload.graph, {}, shape.buckets(device->chip())), shape.cache);
    std::vector<Generated> tokens = served.generate(request);
    return std::pair(tokens, served.engine().statistics().launches);
  };
  const auto [tokens, launches] = serve(0);
  EXPECT_EQ(launches, 1);
  // The emulator's clock counts its readings.
  const auto [same_tokens, more_launches] = serve(1);
  EXPECT_EQ(same_tokens, tokens);
  EXPECT_GE(more_launches, 3);
}

/// A bundle for four cards of four SMs, whose kernels the mock driver finds.
struct SeveralCards : testing::Test {
  SeveralCards() {
    write_file(model, tiny_config());
    std::string targets;
    for (const char* name : {"a100", "rtx4090", "b200", "rtx5090"}) {
      Calibration card = open_calibration(name);
      card.workers = 4;
      write_file(folder / name, to_json(card));
      targets += (targets.empty() ? "" : ",") + (folder / name).string();
    }
    export_bundle(open_workload(model), {.folder = folder / "bundle", .backend = {targets}, .chunk = 9});
  }

  [[nodiscard]] Finished run_on(int capability, const std::vector<std::string>& more = {},
                                const char* prompt = "1,2,3,4,5,6,7,8,9") const {
    std::vector<std::string> words = {"LD_LIBRARY_PATH=" + (binary_folder() / "emulated").string(),
                                      "MOCK_BUNDLES=" + (folder / "bundle").string(),
                                      fmt::format("MOCK_ARCH={}", capability),
                                      "MOCK_DISPLAY=1",
                                      "run",
                                      model,
                                      "--prompt-ids",
                                      prompt,
                                      "--new-tokens",
                                      "3"};
    words.insert(words.end(), more.begin(), more.end());
    return run_megaloom(words);
  }

  TemporaryFolder folder;
  std::string model = folder / "tiny.json";
};

TEST_F(SeveralCards, EachRunsItsOwnKernelsWithinItsLimits) {
  const Package package = package_from(
      read_file(folder / "bundle" / kPackageFile).value_or(""),
      [&](const Manifest& bucket) { return read_file(folder / "bundle" / (stem_of(bucket) + ".cubin")).value_or(""); });
  const auto chosen = [shared = std::make_shared<const Package>(package)](int capability, int workers) {
    return package_for(shared, {workers, Card::arch_of(capability)}, "it")->chip().arch.capability;
  };
  for (const int capability : {80, 89, 100, 120}) EXPECT_EQ(chosen(capability, 5), capability);
  for (const auto& [capability, workers] : {std::pair(86, 4), std::pair(90, 4), std::pair(80, 3)})
    EXPECT_TRUE(fails(Failure::kEnvironment, "need sm_80 with 4 SMs or sm_89", [&] { chosen(capability, workers); }));

  const Finished reference = run_on(90, {"--device", "reference"});
  for (const int capability : {80, 89, 100, 120}) {
    const Finished finished = run_on(capability);
    EXPECT_EQ(finished.output, reference.output) << capability << finished.errors;
  }
  EXPECT_FALSE(contains(run_on(89).errors, "compared with the reference first")) << "a pass is remembered";
  EXPECT_TRUE(
      contains(run_on(89, {"--like", "b200"}).errors, "lacks the instructions or the shared memory of sm_100a"));

  // The mock runs whatever source lies beside a cubin. sm_86 has the same source as sm_89, and has not been checked.
  const std::filesystem::path source = folder / "bundle/kernels/tokens_1_sm_89_4.cu";
  std::string wrong = read_file(source).value_or("");
  write_file(folder / "bundle/kernels/wrong.cubin", compile_cubin(wrong, Card::arch_of(86)).image);
  write_file(folder / "bundle/kernels/wrong.cu", wrong.replace(wrong.find("1e-06F"), 6, "1e+06F"));
  const Finished refused = run_on(86, {}, "1");
  EXPECT_EQ(refused.exit_code, exit_code(Failure::kWrongResult)) << refused.errors;
  EXPECT_EQ(refused.output, "");
}

}  // namespace
}  // namespace megaloom::test
