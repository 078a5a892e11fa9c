#include "validate/checker.h"

#include "codegen/embedded.h"
#include "codegen/emit.h"
#include "codegen/host_compiler.h"
#include "codegen/manifest.h"
#include "core/compile.h"
#include "emulator/emulated_device.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

const Target kCheckedTarget = {.workers = 4, .batch = 2, .context = 200};

Kernel with_swapped_operands(Kernel kernel, const std::string& name, int first, int second) {
  auto& operands = std::ranges::find(kernel.manifest.operators, name, &Manifest::Operator::name)->operands;
  std::swap(operands[first], operands[second]);
  return kernel;
}

TEST(Checker, AdmitsOnlyRightKernels) {
  const Workload workload = tiny_model({{"num_hidden_layers", "3"}});
  const auto device = emulator::make_device();
  Checker checker(*device, workload, kCheckedTarget, build_for_emulator);
  const Kernel right = build_for_emulator(compile(workload.graph, {{"signal", "counter"}}, kCheckedTarget));
  EXPECT_NE(checker.admit(right), nullptr);
  EXPECT_TRUE(fails(Failure::kWrongResult, "those of the default plan",
                    [&] { checker.admit(with_swapped_operands(right, "layers.2.attention", 4, 5)); }));

  // The kernel before it left the right logits at the same addresses.
  Kernel lazy = right;
  for (abi::Task& task : lazy.manifest.tasks) {
    if (task.op >= 0 && lazy.manifest.operators[task.op].name == "head") task.at[0] = 0;
  }
  EXPECT_TRUE(fails(Failure::kWrongResult, "", [&] { checker.admit(lazy); }));
}

TEST(Checker, EndsOnTheStepThatIsTimed) {
  const Workload workload = tiny_model(with_experts());
  for (const auto& [batch, sequences, context] : {std::array{1, 1, 1}, {3, 3, 65}, {40, 3, 14}, {40, 3, 300}}) {
    const Target target = {.workers = 4, .batch = batch, .context = context, .sequences = sequences};
    const std::vector<Passage> passages = passages_for(workload, compile(workload.graph, {}, target));
    for (const Passage& passage : passages) {
      EXPECT_GE(std::ranges::min(column(passage.steps.front(), &Row::position)), 0);
      EXPECT_LT(std::ranges::max(column(passage.steps.back(), &Row::position)), context);
    }
    const std::vector<Row>& last = passages.back().steps.back();
    EXPECT_TRUE(passages.back().has_past);
    EXPECT_EQ(last.size(), batch);
    EXPECT_EQ(std::ranges::count(last, context - 1, &Row::position), sequences);
    EXPECT_EQ(last.back().route, target.routing.route(workload.graph.routers, batch - 1));
  }
}

/// A change to the generated source, or to the header of the tile library that holds `right`.
struct Fault {
  const char* name;
  std::string right;
  std::string wrong;
  const char* report;
};

/// Replaces the includes of tiles by their text.
std::string with_tiles_inlined(std::string source) {
  for (bool found = true; std::exchange(found, false);) {
    for (const auto& [path, contents] : embedded_files()) {
      const std::string include = fmt::format("#include \"{}\"", path);
      const bool is_of_tiles = include.find("/tiles/") != std::string::npos || include.ends_with("/logprobs.cuh\"");
      if (include.ends_with("/functions.cuh\"")) continue;  // the runtime includes it too
      if (!is_of_tiles || source.find(include) == std::string::npos) continue;
      const std::string guarded = fmt::format("#ifndef INLINED_{0}\n#define INLINED_{0}\n{1}#endif",
                                              std::filesystem::path(path).stem().string(), contents);
      source.replace(source.find(include), include.size(), guarded);
      found = true;
    }
  }
  return source;
}

struct PlantedFault : testing::TestWithParam<Fault> {
  static Kernel build(const Plan& plan) {
    std::string source = with_tiles_inlined(emit_source(plan));
    const std::size_t place = source.find(GetParam().right);
    if (place == std::string::npos) throw Bug("the source no longer has '{}'", GetParam().right);
    source.replace(place, GetParam().right.size(), GetParam().wrong);
    return {make_manifest(plan), compile_for_emulator(source).image};
  }
};

TEST_P(PlantedFault, IsFoundInACandidateAndInEveryKernel) {
  const Workload workload = tiny_model({{"num_hidden_layers", "4"}});
  const auto device = emulator::make_device();
  Checker checker(*device, workload, kCheckedTarget, build_for_emulator);
  EXPECT_TRUE(fails(Failure::kWrongResult, GetParam().report + std::string(" differ from those of the default plan"),
                    [&] { checker.admit(build(compile(workload.graph, {}, kCheckedTarget))); }));
  EXPECT_TRUE(fails(Failure::kWrongResult, GetParam().report + std::string(" differ from those of the reference"),
                    [&] { Checker(*device, workload, kCheckedTarget, build); }));
}

INSTANTIATE_TEST_SUITE_P(Checker, PlantedFault,
                         testing::Values(Fault{"OwnKeyIsDroppedInLongContexts", "mine + key < keys.end;",
                                               "mine + key < keys.end && (position < 100 || mine + key != position);",
                                               "layers.1.attention.keys at position 199"},
                                         Fault{"OwnKeyIsDroppedOnANewPage", "mine + key < keys.end;",
                                               "mine + key < keys.end && (position != 64 || mine + key != position);",
                                               "layers.1.attention.keys at position 64"},
                                         Fault{"AppendMissesANewPage", ".offset(consumer_, page_, position_)",
                                               ".offset(consumer_, page_, position_ == 64 ? 1 : position_)",
                                               "layers.0.attention.keys at position 64"},
                                         Fault{"FirstTokenIsNotAppended", ".offset(consumer_, page_, position_)",
                                               ".offset(consumer_, page_, greatest(position_, 1))",
                                               "layers.0.attention.keys at position 0"},
                                         Fault{"KeysAreThreePercentTooLarge", "kRopeScale = 1.0F", "kRopeScale = 1.03F",
                                               "layers.0.attention.keys at position 199"}),
                         [](const auto& fault) { return fault.param.name; });

// Its attention is so sharp that every layer magnifies the rounding of those before it.
TEST(Checker, TellsRoundingFromFaultsInADeepModel) {
  const char* sharp =
      R"({"rope_type": "yarn", "factor": 2, "original_max_position_embeddings": 2048, "attention_factor": 2.7})";
  const Workload workload =
      tiny_model({{"num_hidden_layers", "24"}, {"intermediate_size", "64"}, {"rope_scaling", sharp}});
  const Target target = {.workers = 2, .context = 70};
  const auto device = emulator::make_device(target.workers);
  Checker checker(*device, workload, target, build_for_emulator);
  const auto kernel_of = [&](const Knobs& knobs) { return build_for_emulator(compile(workload.graph, knobs, target)); };
  const auto first_logits = [&](const Kernel& kernel) { return checker.logits_of(*checker.open(kernel)).front(); };

  const Kernel right = kernel_of({{"tiles", "wgmma"}});
  ASSERT_GT(relative_error(first_logits(right), first_logits(kernel_of({}))), logits_tolerance(workload));
  EXPECT_NO_THROW(checker.admit(right));
  EXPECT_TRUE(fails(Failure::kWrongResult, "layers.23.attention.keys",
                    [&] { checker.admit(with_swapped_operands(kernel_of({}), "layers.23.attention", 4, 5)); }));
}

}  // namespace
}  // namespace megaloom::test
