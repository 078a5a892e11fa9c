#include "core/compile.h"
#include "core/ir/print.h"
#include "core/reference/reference.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "emulator/emulated_device.h"
#include "tests/support/graphs.h"
#include "validate/checker.h"
#include "validate/program_checks.h"

namespace megaloom::test {
namespace {

using nlohmann::json;

json one_input(const json& shape, const char* nodes, const char* weights = "[]") {
  return {{"megaloom_graph", 1},
          {"extents", R"([{"name": "t", "max": 300}])"_json},
          {"inputs", json::array({{{"name", "x"}, {"shape", shape}}})},
          {"weights", json::parse(weights)},
          {"nodes", json::parse(nodes)},
          {"outputs", R"([{"name": "y"}])"_json}};
}

std::vector<float> reference_of(const json& shape, const char* nodes, const std::vector<float>& x) {
  const Workload workload = open_graph(one_input(shape, nodes));
  Reference reference(workload.graph, *workload.weights);
  return outputs_of(reference, std::vector<Row>{{.inputs = x}}).front();
}

void check_on_emulator(const Workload& workload, int batch, const Knobs& knobs = {}) {
  const auto device = emulator::make_device();
  const Checker checker(*device, workload, {.workers = device->workers(), .arch = device->arch(), .batch = batch},
                        build_for_emulator, knobs);
}

TEST(Programs, KeepAnInfinityThroughAMatmulOfHalfABlock) {
  const Workload workload = open_graph(one_input({"t", 64}, R"([{"name": "y", "op": "linear", "inputs": ["x", "w"]}])",
                                                 R"([{"name": "w", "shape": [16, 64]}])"));
  const auto device = emulator::make_device();
  const Kernel kernel = build_for_emulator(
      compile(workload.graph, {}, {.workers = device->workers(), .arch = device->arch(), .batch = 40}));
  Residence residence(*device, kernel, *workload.weights, {});
  Session session(residence, workload.graph, kernel);
  Row row = {.inputs = std::vector<float>(64, 1)};
  row.inputs[3] = INFINITY;
  const Outputs outputs = outputs_of(session, std::vector{row});
  for (const float value : outputs.front()) EXPECT_TRUE(std::isinf(value));
}

TEST(Programs, MeanWhatNumPyMeans) {
  using Values = std::vector<float>;
  const json shape = {"t", 2, 3};
  const Values x = {1, 2, 3, 4, 5, 6};
  EXPECT_EQ(reference_of(shape, R"([{"name": "y", "op": "transpose", "inputs": ["x"]}])", x),
            (Values{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(reference_of(shape, R"([{"name": "y", "op": "sum", "inputs": ["x"], "axis": 1}])", x), (Values{5, 7, 9}));
  EXPECT_EQ(reference_of(shape, R"([{"name": "y", "op": "slice", "inputs": ["x"], "step": 2}])", x),
            (Values{1, 3, 4, 6}));
  EXPECT_EQ(
      reference_of(
          shape,
          R"([{"name": "y", "op": "matmul", "inputs": ["x", "u"]}, {"name": "u", "op": "transpose", "inputs": ["x"]}])",
          x),
      (Values{14, 32, 32, 77}));
  EXPECT_EQ(reference_of(shape, R"([{"name": "m", "op": "max", "inputs": ["x"], "keep_axis": true},
                                    {"name": "y", "op": "concatenate", "inputs": ["m", "x"]}])",
                         x),
            (Values{3, 1, 2, 3, 6, 4, 5, 6}));
  EXPECT_EQ(
      reference_of(
          {"t", 2},
          R"([{"name": "y", "op": "elementwise", "inputs": ["x"], "expression": "1 - a - 8 / 2 / 2 * -pow(a, 3) "}])",
          {1, 2}),
      (Values{2, 15}));
}

TEST(Programs, FuseElementwiseNodesIntoTheirNeighbours) {
  const auto tiles = [](const Workload& workload) {
    return join(compile(workload.graph, {}, {}).grids, " ", [](const TaskGrid& grid) { return grid.tile.name; });
  };
  EXPECT_EQ(tiles(open_workload(example_graph("gated_mlp.json"))), "linear linear");
  EXPECT_EQ(tiles(open_workload(example_graph("parallel_block.json"))), "linear self_attention linear linear linear");
  EXPECT_EQ(tiles(open_graph(one_input({"t", 8}, R"([
      {"name": "h", "op": "linear", "inputs": ["x", "w"]}, {"name": "cube", "op": "elementwise", "inputs": ["h"], "expression": "a * a * a"},
      {"name": "inner", "op": "add", "inputs": ["h", "cube"]}, {"name": "bent", "op": "tanh", "inputs": ["inner"]},
      {"name": "active", "op": "mul", "inputs": ["h", "bent"]}, {"name": "shifted", "op": "sub", "inputs": ["active", "x"]},
      {"name": "soft", "op": "softmax", "inputs": ["shifted"]}, {"name": "y", "op": "mul", "inputs": ["soft", "x"]}])",
                                       R"([{"name": "w", "shape": [8, 8]}])"))),
            "linear reduce");
}

TEST(Programs, EveryFunctionIsItsReference) {
  json file = one_input({"t", 70},
                        R"([{"name": "positive", "op": "elementwise", "inputs": ["x"], "expression": "abs(a) + 0.25"},
      {"name": "masked", "op": "elementwise", "inputs": ["x"], "expression": "where(less(a, 0), log(0), a) "},
      {"name": "y", "op": "softmax", "inputs": ["masked"]}])");
  for (const Expression::Function& function : Expression::functions()) {
    const bool needs_positive = std::set<std::string>{"log", "sqrt", "rsqrt", "pow"}.contains(function.name);
    std::vector<std::string> inputs = {needs_positive ? "positive" : "x", "y", "x"};
    if (function.arity > 1) inputs[1] = "positive";
    inputs.resize(function.arity);
    file["nodes"].push_back({{"name", function.name}, {"op", function.name}, {"inputs", inputs}});
    file["outputs"].push_back({{"name", function.name}});
  }
  file["tolerance"] = 0.006;
  EXPECT_NO_THROW(check_on_emulator(open_graph(file), 1));
}

TEST(Programs, TakeLongRunsAndWideRows) {
  const json file = one_input({"t", 3, 2500}, R"([{"name": "normal", "op": "layer_norm", "inputs": ["x"]},
      {"name": "all", "op": "reshape", "inputs": ["normal"], "shape": ["t", -1]}, {"name": "soft", "op": "log_softmax", "inputs": ["all"]},
      {"name": "pairs", "op": "reshape", "inputs": ["soft"], "shape": ["t", -1, 2]}, {"name": "y", "op": "min", "inputs": ["pairs"]}])");
  EXPECT_NO_THROW(check_on_emulator(open_graph(file), 2));
}

/// y = linear(layer_norm(x)), with these inputs of the norm, and then `more`.
Workload normalized_product(int width, const json& norm_inputs, const json& more = json::array()) {
  json file = one_input({"t", width}, R"([{"name": "product", "op": "linear", "inputs": ["normal", "w"]}])");
  file["weights"] = {{{"name", "w"}, {"shape", {width, width}}}};
  for (std::size_t index = 1; index < norm_inputs.size(); ++index)
    file["weights"].push_back({{"name", norm_inputs[index]}, {"shape", {width}}});
  file["nodes"].push_back({{"name", "normal"}, {"op", "layer_norm"}, {"inputs", norm_inputs}});
  file["nodes"].insert(file["nodes"].end(), more.begin(), more.end());
  file["outputs"][0]["name"] = more.empty() ? "product" : "y";
  return open_graph(file);
}

std::string stages_of(const Workload& workload, int batch, const Knobs& knobs = {}) {
  return join(compile(workload.graph, knobs, {.batch = batch}).grids, " ",
              [](const TaskGrid& grid) { return grid.role; });
}

TEST(Programs, FuseALayerNormIntoItsMatmul) {
  const Workload shifted = normalized_product(1100, {"x", "gain", "shift"});
  EXPECT_EQ(stages_of(shifted, 32), "product");
  EXPECT_TRUE(stages_of(shifted, 32, {{"tiles", "wgmma"}}).starts_with("normal product"));
  for (const int batch : {1, 20}) EXPECT_NO_THROW(check_on_emulator(shifted, batch));

  const Workload wide = normalized_product(2056, {"x", "gain"});
  EXPECT_EQ(stages_of(wide, 16), "product");
  EXPECT_NO_THROW(check_on_emulator(wide, 3));
  EXPECT_TRUE(stages_of(wide, 32, {{"tiles", "mma"}, {"product.tokens", "32"}}).starts_with("normal product"));
}

TEST(Programs, TakeTokensInBlocks) {
  const Workload workload = normalized_product(256, {"x", "gain", "shift"},
                                               R"([{"name": "square", "op": "matmul", "inputs": ["product", "w"]},
                                       {"name": "y", "op": "add", "inputs": ["normal", "square"]}])"_json);
  EXPECT_NO_THROW(
      check_on_emulator(workload, 21, {{"product.tokens", "8"}, {"square.tokens", "16"}, {"square.splits", "2"}}));
  EXPECT_NO_THROW(check_on_emulator(workload, 70, {{"tiles", "mma"}, {"product.tokens", "32"}}));
  EXPECT_NO_THROW(
      check_on_emulator(workload, 40, {{"product.tokens", "32"}, {"product.waves", "2"}, {"product.staged", "off"}}));
}

TEST(Programs, StageABlockOfTokensInSharedMemory) {
  const auto gated_block = [](const char* norm, int width, int hidden) {
    json file = one_input({"t", width}, R"([{"name": "gate", "op": "linear", "inputs": ["normal", "g"]},
        {"name": "up", "op": "linear", "inputs": ["normal", "u"]}, {"name": "active", "op": "silu", "inputs": ["gate"]},
        {"name": "hidden", "op": "mul", "inputs": ["active", "up"]},
        {"name": "down", "op": "linear", "inputs": ["hidden", "d", "bias"]},
        {"name": "y", "op": "add", "inputs": ["x", "down"]},
        {"name": "odd", "op": "linear", "inputs": ["y", "o", "odd_bias"]}])");
    file["nodes"].push_back({{"name", "normal"}, {"op", norm}, {"inputs", {"x", "gain"}}});
    file["outputs"].push_back({{"name", "odd"}});
    const std::map<std::string, std::vector<int>> shapes = {
        {"gain", {width}}, {"g", {hidden, width}}, {"u", {hidden, width}}, {"d", {width, hidden}},
        {"bias", {width}}, {"o", {21, width}},     {"odd_bias", {21}}};
    for (const auto& [name, shape] : shapes) file["weights"].push_back({{"name", name}, {"shape", shape}});
    return open_graph(file);
  };
  struct Case {
    const char* norm;
    int width, hidden, batch;
    const char* tokens;
  };
  for (const auto& [norm, width, hidden, batch, tokens] :
       {Case{"rms_norm", 64, 128, 13, "8"}, {"layer_norm", 448, 192, 20, "16"}, {"layer_norm", 128, 448, 59, "32"}}) {
    const Workload workload = gated_block(norm, width, hidden);
    Knobs knobs = {{"tiles", "mma"}, {"page_kb", "16"}};
    for (const std::string role : {"gate_up", "down", "odd"}) {
      knobs[role + ".tokens"] = tokens;
      knobs[role + ".waves"] = role == "gate_up" ? "4" : "2";
    }
    const Plan plan = compile(workload.graph, knobs, {.workers = emulator::make_device()->workers(), .batch = batch});
    EXPECT_EQ(join(plan.grids, " ", [](const TaskGrid& grid) { return grid.tile.name; }),
              "staged_linear staged_linear staged_linear");
    EXPECT_NO_THROW(check_on_emulator(workload, batch, knobs)) << width;
  }
}

TEST(Programs, GiveOutAFusedLayerNormThatOthersRead) {
  const Workload workload = normalized_product(
      64, {"x", "gain", "shift"},
      R"([{"name": "y", "op": "elementwise", "inputs": ["normal", "product"], "expression": "a * b"}])"_json);
  EXPECT_EQ(stages_of(workload, 4), "product y");
  EXPECT_NO_THROW(check_on_emulator(workload, 4));
}

TEST(Programs, NormalizeRowsThatAreConstantOrFarFromZero) {
  constexpr int kWidth = 192;
  const Workload workload = normalized_product(kWidth, {"x", "gain", "shift"});
  std::vector<Row> rows(3, {.inputs = std::vector<float>(kWidth, 0)});
  std::ranges::fill(rows[1].inputs, 37.5F);
  for (int column = 0; column < kWidth; ++column) rows[2].inputs[column] = static_cast<float>(100 + column % 7);
  Reference reference(workload.graph, *workload.weights);
  const Outputs expected = outputs_of(reference, rows);
  const auto device = emulator::make_device();
  for (const char* staged : {"on", "off"}) {
    const Kernel kernel =
        build_for_emulator(compile(workload.graph, {{"product.staged", staged}},
                                   {.workers = device->workers(), .arch = device->arch(), .batch = 16}));
    Residence residence(*device, kernel, *workload.weights, {});
    Session session(residence, workload.graph, kernel);
    const Outputs actual = outputs_of(session, rows);
    for (int row = 0; row < 3; ++row) EXPECT_LT(relative_error(actual[row], expected[row]), 0.01) << staged << row;
  }
}

TEST(Programs, TakeShortRowsInTeams) {
  const json file = one_input({"t", 304}, R"([{"name": "normal", "op": "layer_norm", "inputs": ["x"]},
      {"name": "most", "op": "max", "inputs": ["normal"], "keep_axis": true},
      {"name": "y", "op": "mul", "inputs": ["x", "most"]}])");
  EXPECT_NO_THROW(check_on_emulator(open_graph(file), 37));
}

TEST(Programs, AttendOverSeveralBlocksOfKeys) {
  const json file = one_input(
      {"t", 2, 136}, R"([{"name": "u", "op": "attention", "inputs": ["x", "x", "x"], "causal": false, "scale": 0.02},
      {"name": "y", "op": "attention", "inputs": ["u", "x", "x"]}])");
  EXPECT_NO_THROW(check_on_emulator(open_graph(file), 150));
}

TEST(RandomGraphs, AllCompileToVerifiedPlans) {
  for (unsigned seed = 0; seed < 150; ++seed) {
    const Workload workload = open_graph(random_graph(seed));
    const Knobs knobs = {{"scheduler", seed % 2 == 0 ? "static" : "dynamic"}};
    EXPECT_NO_THROW(
        compile(workload.graph, knobs,
                {.workers = 3 + static_cast<int>(seed % 5) * 30, .batch = std::array{1, 7, 200}.at(seed % 3)}))
        << seed;
  }
}

TEST(RandomGraphs, MatchTheReferenceUnderEveryScheduler) {
  const int first = std::stoi(environment("MEGALOOM_FIRST_SEED").value_or("0"));
  for (int seed = first; seed < first + 4; ++seed)
    expect_random_graph_is_right(*emulator::make_device(), build_for_emulator, seed);
}

struct CustomTiles : testing::Test {
  CustomTiles() { std::filesystem::copy(example_graph("short_conv"), folder / ""); }

  void change(const char* file, const std::string& from, const std::string& to) const {
    std::string text = read_file(folder / file).value_or("");
    write_file(folder / file, text.replace(text.find(from), from.size(), to));
  }
  [[nodiscard]] Workload workload() const { return open_workload(folder / "short_conv.json"); }

  TemporaryFolder folder;
};

TEST_F(CustomTiles, GetEventsFromTheirRegionsAndAreHeldAgainstTheExample) {
  const Plan plan = compile(workload().graph, {{"conv.channels", "32"}}, {.batch = 2});
  EXPECT_TRUE(contains(print_event_tensors(plan), "in: [128/32] events, counter"));
  EXPECT_NO_THROW(check_on_emulator(workload(), 2, {{"conv.channels", "32"}}));
  change("short_conv.json", R"("tokens": "sequence", )", "");
  EXPECT_TRUE(
      fails(Failure::kWrongResult, "y differs from that of the example", [&] { check_on_emulator(workload(), 2); }));
}

TEST_F(CustomTiles, CanShareWorkAmongTheirThreads) {
  write_file(folder / "short_conv.cuh",
             "\xEF\xBB\xBF#pragma once\r\n"
             R"(template <class Task>
__device__ void short_conv(Task& task) {
  for (int channel = task.begin(); channel < task.end(); ++channel) {
    const int position = task.position() - 3 + task.thread();
    const bool taps = task.thread() < 4 && position >= 0;
    const float sum = task.sum(taps ? task.read(0, channel, position) * task.read(1, 4 * channel + task.thread()) : 0);
    const float one = task.max(task.thread() == 77 ? Task::one : 0);
    if (task.thread() == 0) task.scratch()[channel % Task::channels] = sum * one;
  }
  task.sync();
  const float sum = task.scratch()[task.thread() % Task::channels];
  task.write(task.begin() + task.thread(), sum / (1 + expf(-sum)));
})");
  change("short_conv.json", R"("grid")",
         R"("scratch_floats": "channels", "constants": [{"name": "one", "value": 1}], "grid")");
  EXPECT_NO_THROW(proven_kernel(*emulator::make_device(), build_for_emulator, workload(), {}, 1));
}

TEST_F(CustomTiles, AreToldWhereTheyFailToCompile) {
  change("short_conv.cuh", "sum = 0", "sum = nought");
  for (const std::vector<std::string>& command :
       {std::vector<std::string>{"run", "--device", "emulator"}, {"profile", "--target", "h100"}}) {
    const Finished finished = run_megaloom({command[0], folder / "short_conv.json", command[1], command[2]});
    EXPECT_EQ(finished.exit_code, 2);
    EXPECT_TRUE(contains(finished.errors, command[0] == "run" ? "short_conv.cuh:6:" : "short_conv.cuh(6)"));
    EXPECT_TRUE(contains(finished.errors, "nought"));
  }
  change("short_conv.json", "128 / channels", "3");
  EXPECT_TRUE(refuses("conv: writes takes 64 of 128 columns, which makes 2 tasks, but its grid has 3",
                      [&] { compile(workload().graph, {}, {}); }));
}

}  // namespace
}  // namespace megaloom::test
