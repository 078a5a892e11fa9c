#include "codegen/emit.h"
#include "codegen/manifest.h"
#include "codegen/nvrtc.h"
#include "core/compile.h"
#include "core/ir/builder.h"
#include "core/support/files.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

TEST(Source, IsSharedByLayersQueuesAndWorkerCounts) {
  // With more tokens than a matmul holds its weights for, since that fixes the size of its tasks.
  const std::string source = emit_source(compile(tiny_model().graph, {}, {.workers = 132, .batch = 11}));
  const Knobs knobs = {{"signal", "counter"}, {"ring_pages", "4"}, {"head.waves", "2"}};
  EXPECT_EQ(source,
            emit_source(compile(tiny_model({{"num_hidden_layers", "9"}}).graph, knobs, {.workers = 4, .batch = 12})));
}

TEST(Source, HoldsNoTextOfAName) {
  GraphBuilder builder;
  builder.output(builder.embedding("9 x*/;\n#error", builder.indices("ids"), builder.matrix("\"", 4, 8)), "out",
                 DType::kBf16);
  const std::string source = emit_source(compile(std::move(builder).finish(), {}, {}));
  EXPECT_TRUE(contains(source, "using XErrorTile = Embedding<XErrorTileConfig>;"));
  EXPECT_FALSE(contains(source, "#error"));
}

TEST(Cubin, OfEachBenchmarkedShapeNeitherSpillsNorUsesTheStack) {
  const std::vector<std::pair<const char*, Target>> shapes = {
      {"llama-3.2-1b", {.context = 4096}},
      {"qwen3-0.6b", {.context = 128}},
      {"qwen3-8b", {.context = 1024}},
      {"qwen3-8b", {.batch = 8, .context = 1024}},
      {"qwen3-8b", {.batch = 16, .context = 1024}},
      {"qwen3-8b", {.batch = 128, .context = 1024}},
      {"qwen3-8b", {.batch = 512, .context = 512, .sequences = 1}},
      {"qwen3-30b-a3b", {.context = 1024}}};
  for (const auto& [preset, target] : shapes) {
    const Binary cubin = compile_cubin(compile(open_workload(preset).cut(1).graph, {}, target));
    const Resources resources = parse_resources(cubin.log);
    EXPECT_GT(resources.registers, 32) << preset;
    EXPECT_EQ(resources.spill_bytes + resources.stack_bytes, 0) << preset << cubin.log;
    EXPECT_FALSE(contains(cubin.log, "serialized")) << "wgmma must stay asynchronous: " << preset << cubin.log;
  }
}

TEST(Cubin, ResourcesAreTheWorstOfItsKernels) {
  const Resources resources = parse_resources(
      "8 bytes stack frame, 24 bytes spill stores, 4 bytes spill loads\nUsed 168 registers\n"
      "0 bytes stack frame, 0 bytes spill stores\nUsed 20 registers, used 1 barriers");
  EXPECT_EQ(std::tuple(resources.registers, resources.spill_bytes, resources.stack_bytes), std::tuple(168, 24, 8));
}

TEST(Manifest, HasOneWeightLayoutWhateverTheKnobs) {
  const Graph graph = tiny_model().graph;
  const Knobs knobs = {{"fusion", "off"}, {"launch", "graph"}, {"attention.splits", "3"}};
  EXPECT_EQ(make_manifest(compile(graph, {}, {})).weight_layout,
            make_manifest(compile(graph, knobs, {.workers = 3, .batch = 8})).weight_layout);
}

TEST(Cache, BuildsOnceAndSurvivesDamage) {
  const TemporaryFolder folder;
  const std::string usual = environment("MEGALOOM_CACHE").value_or("");
  setenv("MEGALOOM_CACHE", (folder / "cache").c_str(), 1);
  int builds = 0;
  const auto image = [&builds](const char* recipe) {
    return cached(recipe, [&builds] { return Binary{std::to_string(++builds), "a\nlog"}; }).image;
  };
  EXPECT_EQ(image("recipe"), "1");
  EXPECT_EQ(image("recipe"), "1");
  EXPECT_EQ(image("another"), "2");
  for (const auto& entry : std::filesystem::directory_iterator(folder / "cache")) {
    std::filesystem::resize_file(entry, entry.file_size() - 1);
  }
  EXPECT_EQ(image("recipe"), "3");
  setenv("MEGALOOM_CACHE", "/dev/null/unwritable", 1);
  EXPECT_EQ(image("recipe"), "4");
  setenv("MEGALOOM_CACHE", usual.c_str(), 1);
}

}  // namespace
}  // namespace megaloom::test
