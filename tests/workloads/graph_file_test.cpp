#include "workloads/graph_file/graph_file.h"

#include "core/ir/print.h"
#include "core/reference/reference.h"
#include "core/support/files.h"
#include "tests/support/graphs.h"
#include "tests/support/recordings.h"
#include "validate/program_checks.h"
#include "workloads/checkpoint/safetensors.h"
#include "workloads/graph_file/operations.h"
#include "workloads/models/presets.h"

namespace megaloom::test {
namespace {

using nlohmann::json;
using GraphFiles = Replayed;

json example_json(const char* name) { return json::parse(read_file(example_graph(name)).value_or("")); }

TEST_F(GraphFiles, HoldEveryBuiltInModel) {
  std::vector<Workload> models;
  for (const Preset& preset : presets()) models.push_back(open_workload(preset.name));
  for (const auto& entry : std::filesystem::directory_iterator(fixture("models")))
    models.push_back(open_workload(entry.path()));
  for (Workload& built_in : models) {
    for (Tensor& tensor : built_in.graph.tensors) tensor.format = {};  // only a checkpoint gives a graph file formats
    write_file(folder / "model.json", graph_file_text(built_in));
    const Workload read = open_workload(folder / "model.json");
    EXPECT_EQ(print_graph(read.graph), print_graph(built_in.graph)) << built_in.name;
    EXPECT_EQ(read.has_random_weights, built_in.has_random_weights);
  }
}

TEST_F(GraphFiles, OfAModelGiveItsLogitsUntilTheyAreEdited) {
  const std::string file = folder / "model.json";
  const auto logits_of = [&](const std::string& workload, const char* device) {
    json_of({"run", workload, "--device", device, "--prompt-ids", "3", "--new-tokens", "3", "--ignore-eos", "--logits",
             folder / "logits"});
    const SafetensorsFile stored(folder / "logits");
    std::vector<float> values(stored.tensors().at("logits.0").shape[1]);
    read_numbers(stored_numbers(abi::Plane::kF32, stored.tensors().at("logits.0").bytes), 0, values);
    return values;
  };
  json_of({"graph", fixture("models/qwen2-yarn-window"), "-o", file});
  const std::vector<float> original = logits_of(fixture("models/qwen2-yarn-window"), "reference");
  EXPECT_EQ(logits_of(file, "reference"), original);

  json edited = json::parse(read_file(file).value_or(""));
  edited["nodes"].back()["inputs"] = {"capped"};
  edited["nodes"].push_back(
      {{"name", "capped"}, {"op", "elementwise"}, {"inputs", {"head"}}, {"expression", "tanh(a / 2) * 2"}});
  write_file(file, edited.dump());
  const std::vector<float> capped = logits_of(file, "emulator");
  for (std::size_t token = 0; token < capped.size(); ++token)
    EXPECT_NEAR(capped[token], 2 * std::tanh(original[token] / 2), 0.1);
}

TEST_F(GraphFiles, OfVersion1StillGiveTheirExample) {
  EXPECT_LT(json_of({"run", fixture("formats/v1.graph/graph.json"), "--device", "reference"})["example_error"], 1e-4);
}

TEST_F(GraphFiles, OfVersion2StillGiveTheirExample) {
  const std::string file = fixture("formats/v2.graph/graph.json");
  EXPECT_LT(json_of({"run", file, "--device", "reference"})["example_error"], 1e-4);
  EXPECT_LT(json_of({"run", file, "--device", "emulator"})["example_error"], 0.02);
}

TEST_F(GraphFiles, WithoutExtentsTakeOnlyTheirOwnShape) {
  const Graph graph = open_graph(R"({"megaloom_graph": 2, "inputs": [{"name": "x", "shape": [2, 3, 4]}],
      "nodes": [{"name": "y", "op": "position"}], "outputs": [{"name": "y"}]})"_json)
                          .graph;
  const std::vector<float> x(24);
  const auto read = [&](const std::vector<int64_t>& shape) {
    write_safetensors(folder / "in", {{"x", {"F32", shape, std::as_bytes(std::span(x))}}});
    return read_inputs(folder / "in", graph);
  };
  const WeightSource seeded;
  Reference reference(graph, seeded);
  EXPECT_EQ(outputs_of(reference, read({2, 3, 4}).rows), (Outputs{{0}, {1}, {2}, {0}, {1}, {2}}));
  EXPECT_TRUE(refuses("x has shape [3, 2, 4], and must have [2, 3, 4]", [&] { read({3, 2, 4}); }));
}

TEST_F(GraphFiles, AreRefusedWithThePlaceAndTheCause) {
  const std::vector<std::tuple<const char*, json, const char*>> mistakes = {
      {"/nodes/0/inputs/0", "y",
       "nodes[1].inputs[0] closes a cycle: norm needs y needs down needs hidden needs gate needs norm"},
      {"/nodes/4/inputs/1", "up.weight",
       "nodes[4] (down): up.weight [1408, 512] must be [outputs, inputs] for hidden [tokens, 1408]"},
      {"/nodes/5/inputs/1", "up", "nodes[5] (y): the shapes do not broadcast: x [tokens, 512] and up [tokens, 1408]"},
      {"/nodes/1/op", "liner", "nodes[1].op cannot be \"liner\"; did you mean 'linear'?"},
      {"/nodes/0/epsilom", 1, "nodes[0].epsilom is no key here; did you mean 'epsilon'?"},
      {"/nodes/1/axis", 1, "nodes[1].axis is no key here"},
      {"/output", 1, "output is no key here; did you mean 'outputs'?"},
      {"/nodes/2/inputs/0", "nrom", "nodes[2].inputs[0] cannot be \"nrom\"; did you mean 'norm'?"},
      {"/nodes/2/name", "gate", "nodes[2].name is 'gate', which is taken"},
      {"/nodes/2/name", "a\"b", "nodes[2].name must be 1 to 200 letters"},
      {"/nodes/3/expression", "gelu(a) * c", "nodes[3].expression at character 11: 'c' is no variable"},
      {"/nodes/3/expression", "a); exit(1", "at character 2: expected an operator"},
      {"/nodes/3/expression", std::string(40, '(') + "a", "nested more than 32 levels"},
      {"/nodes/5", R"({"name": "y", "op": "softmax", "inputs": ["x"], "axis": 0})"_json,
       "axis 0 of x [tokens, 512] counts tokens"},
      {"/nodes/5", R"({"name": "y", "op": "view", "inputs": ["x"], "shape": ["tokens", 9], "strides": [64]})"_json,
       "it reads the elements 0 to 512 of x [tokens, 512]"},
      {"/nodes/5", R"({"name": "y", "op": "position", "inputs": ["x"]})"_json, "must list 0 for position"},
      {"/nodes/5", R"({"name": "y", "op": "pool", "inputs": ["x"], "kind": "sum", "index": 1})"_json,
       "index is only for"},
      {"/token_axes", {"length"}, "which \"extents\" does not list"},
      {"/outputs/0/shape", {"tokens", 3}, "outputs[0].shape must hold the values of y [tokens, 512]"},
      {"/inputs/0/shape", {"tokens", 4096, 4096}, "inputs[0].shape has more than 1048576 values for each token"},
      {"/inputs/0/shape", {4, 512}, "inputs[0].shape must have an extent"},
      {"/inputs/0/limit", 0, "inputs[0].limit must be a whole number from 1 to"},
      {"/extents/0/max", 9000, "extents[0].max must be a whole number from 1 to 8192"},
      {"/outputs/0/name", "x", "outputs[0] (x): an input or an output has this name"},
      {"/weights_from", "missing.safetensors", "missing.safetensors, which does not exist"},
      {"/weights_from", "weights.safetensors", "the weights lack norm.weight"},
      {"/megaloom_graph", 3, "megaloom_graph is 3, and this Megaloom reads up to 2"}};
  for (const auto& [pointer, value, message] : mistakes) {
    json file = example_json("gated_mlp.json");
    file[json::json_pointer(pointer)] = value;
    EXPECT_TRUE(refuses(message, [&] { open_graph(file); }));
  }
  json unchecked = example_json("short_conv/short_conv.json");
  unchecked.erase("example");
  EXPECT_TRUE(refuses("example is missing; a custom tile is checked", [&] { open_graph(unchecked); }));
}

TEST_F(GraphFiles, HaveASchemaThatKnowsEveryOperator) {
  std::map<std::string, std::set<std::string>> described;
  const json schema = json::parse(read_file(fixture("../../docs/graph.schema.json")).value_or(""));
  for (const json& node : schema["$defs"]["node"]["oneOf"]) {
    for (const json& op : node["properties"]["op"]["enum"]) {
      for (const auto& property : node["properties"].items()) described[op].insert(property.key());
      EXPECT_EQ(node["properties"]["inputs"]["maxItems"], graph_file::operations().at(op).most_inputs);
    }
  }
  for (const auto& [op, operation] : graph_file::operations()) {
    std::set<std::string> keys = {"name", "op", "inputs"};
    keys.insert(operation.attributes.begin(), operation.attributes.end());
    EXPECT_EQ(described[op], keys) << op;
  }
}

TEST_F(GraphFiles, TakeOnlyInputsThatFit) {
  const Graph graph = open_workload(fixture("formats/v1.graph/graph.json")).graph;
  const std::vector<double> x(60);
  const auto read = [&](const char* name, const std::vector<int64_t>& ids, const std::vector<int64_t>& shape) {
    write_safetensors(folder / "in", {{"ids", {"I64", {std::ssize(ids)}, std::as_bytes(std::span(ids))}},
                                      {name, {"F64", shape, std::as_bytes(std::span(x))}}});
    return read_inputs(folder / "in", graph);
  };
  EXPECT_EQ(read("x", {49, 0}, {2, 30}).rows[0].inputs[0], 49);
  EXPECT_TRUE(refuses("value 1 of ids is 50, and must be from 0 to 49", [&] { read("x", {1, 50}, {2, 30}); }));
  EXPECT_TRUE(refuses("x has shape [30, 2], and must have [2, 30]", [&] { read("x", {1, 2}, {30, 2}); }));
  EXPECT_TRUE(refuses("no tensor named x", [&] { read("X", {1, 2}, {2, 30}); }));
  EXPECT_TRUE(refuses("damaged", [&] { read("x", {1, 2, 3}, {3, 30}); }));
  EXPECT_TRUE(refuses("the graph allows 1 to 1024", [&] { read("x", std::vector<int64_t>(1025), {1025, 30}); }));
  for (const Arguments& bad : {Arguments{"--prompt-ids", "1"},
                               {"--layers", "1"},
                               {"--outputs", "a", "--outputs", "b"},
                               {"--inputs", folder / "in", "--outputs", folder / "in"}}) {
    Arguments command = {"run", example_graph("row_sum.json"), "--device", "reference"};
    command.insert(command.end(), bad.begin(), bad.end());
    EXPECT_EQ(run_megaloom(command).exit_code, 2) << bad[0];
  }
}

struct Examples : Replayed, testing::WithParamInterface<const char*> {};

TEST_P(Examples, GoThroughRunProfileTuneAndExport) {
  const std::string graph = example_graph(GetParam());
  const json ran = json_of({"run", graph, "--device", "emulator", "--outputs", folder / "out"});
  EXPECT_EQ(json(SafetensorsFile(folder / "out").tensors().begin()->second.shape), ran["steps"][0]["outputs"].front());
  EXPECT_GT(json_of({"profile", graph, "--target", "h100"})["span_us"], 0);
  EXPECT_EQ(json_of({"tune", graph, "--target", "h100", "--trials", "2", "--db", database})["trials"]["failed"], 0);
  EXPECT_EQ(json_of({"export", graph, "--batch", "1", "--target", "h100", "-o", folder / "bundle"})["model"]["outputs"]
                .size(),
            1);
}

INSTANTIATE_TEST_SUITE_P(All, Examples,
                         testing::Values("row_sum.json", "gated_mlp.json", "parallel_block.json",
                                         "short_conv/short_conv.json"));

}  // namespace
}  // namespace megaloom::test
