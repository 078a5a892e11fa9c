#include <cmath>

#include "core/support/error.h"
#include "workloads/checkpoint/attach.h"
#include "workloads/graph_file/fields.h"
#include "workloads/graph_file/graph_file.h"
#include "workloads/graph_file/limits.h"
#include "workloads/graph_file/operations.h"
#include "workloads/models/family.h"

namespace megaloom {
namespace {

/// Fills in what the serving loop and a bundle need to know.
void describe_decoder(const JsonField& root, Workload& workload) {
  const Graph& graph = workload.graph;
  ModelConfig& config = workload.config;
  if (root["example"]) root["example"].refuse("must be left out of a graph with a sample");
  const JsonField decoder = root["decoder"];
  if (!decoder) decoder.refuse("is missing; a graph with a sample needs its \"max_context\"");
  graph_file::allow_only(decoder, {"max_context", "eos_token_ids", "repetition_penalty"});
  config.rope.context = decoder["max_context"].integer(1, INT32_MAX);
  if (decoder["eos_token_ids"]) config.stop_tokens = read_stop_tokens(decoder["eos_token_ids"]);
  if (const JsonField penalty = decoder["repetition_penalty"])
    config.repetition_penalty = static_cast<float>(penalty.positive());
  config.vocabulary = graph.outputs.front().view.width;

  const std::map<std::string, int64_t> ranges = {{kTokenIds, config.vocabulary},
                                                 {kPositions, std::min<int64_t>(config.rope.context, 1 << 24)},
                                                 {kSequenceIds, kMaxSequences}};
  const auto is_expected = [&](const Port& port) {
    return port.type == DType::kI32 && port.shape.empty() && !port.axes && ranges.contains(port.name);
  };
  if (graph.inputs.size() != ranges.size() || !std::ranges::all_of(graph.inputs, is_expected) ||
      graph.token_axes.size() != 1)
    root["inputs"].refuse(fmt::format("of a graph with a sample must be {}, {} and {}: int32, of one extent", kTokenIds,
                                      kPositions, kSequenceIds));
  for (const Port& port : graph.inputs) {
    if (port.limit < ranges.at(port.name))
      root["nodes"].refuse(fmt::format("gather by {} from {} rows, and it takes {} values", port.name, port.limit,
                                       ranges.at(port.name)));
  }
  if (graph.mixes_tokens() || graph.holds<Custom>() || !graph.has_cache())
    root["nodes"].refuse(
        "of a graph with a sample need a cached_attention, a latent_attention or a delta_net, and cannot hold an "
        "attention or a custom tile, nor a pool, a position or an at_position");

  config.layer_specs.clear();
  for (const Node& node : graph.nodes) {
    const auto* attention = std::get_if<Attention>(&node.op);
    if (std::holds_alternative<DeltaNet>(node.op) || std::holds_alternative<LatentAttention>(node.op))
      config.layer_specs.emplace_back();
    if (attention == nullptr) continue;
    if (config.heads == 0)
      std::tie(config.heads, config.kv_heads, config.head_dim) =
          std::tuple(attention->heads(), attention->kv_heads(), attention->head_dim());
    config.layer_specs.push_back({attention->window});
  }
}

void describe_program(const JsonField& root, const graph_file::Locate& locate, Workload& workload) {
  const Graph& graph = workload.graph;
  if (root["decoder"] || graph.has_cache())
    root["nodes"].refuse("need a sample, in a graph with a \"decoder\" or a cache");
  // Rounding to bfloat16 adds up like a random walk, and a layer of a decoder has about 16 nodes.
  workload.tolerance = 0.02 * std::sqrt(2 + static_cast<double>(graph.nodes.size()) / 16);
  const JsonField example = root["example"];
  if (graph.holds<Custom>() && !example)
    example.refuse("is missing; a custom tile is checked against its inputs and outputs");
  if (!example) return;
  graph_file::allow_only(example, {"inputs", "outputs"});
  auto read = std::make_shared<Example>(Example{read_inputs(locate(example["inputs"]), graph)});
  if (example["outputs"] || graph.holds<Custom>()) {
    if (workload.has_random_weights && graph.parameters() > 0)
      example.refuse("has outputs, so \"weights_from\" must name the weights that gave them");
    read->outputs = read_outputs(locate(example["outputs"]), graph, read->inputs);
  }
  workload.example = read;
}

/// The family whose checkpoint this is: `megaloom graph` writes its architecture as the description.
const Family* family_of(const JsonField& root, const std::filesystem::path& weights) {
  const Family* described = root["description"].is_text() ? find_family(root["description"].text()) : nullptr;
  if (described != nullptr || weights.empty() || !runtime::is_listed(weights / "config.json")) return described;
  const JsonField type = JsonField::read(weights / "config.json")["model_type"];
  return type.is_text() ? find_family(type.text()) : nullptr;
}

}  // namespace

bool is_graph_file(const JsonField& root) { return root[graph_file::kVersionKey] || root["nodes"].is_list(); }

Workload read_graph_file(const JsonField& root, const std::string& name, const std::filesystem::path& folder) {
  if (const JsonField version = root[graph_file::kVersionKey];
      version && version.integer(1, INT32_MAX) > graph_file::kVersion)
    version.refuse(
        fmt::format("is {}, and this Megaloom reads up to {}; upgrade it", version.dump(), graph_file::kVersion));
  graph_file::allow_only(
      root, {graph_file::kVersionKey, "$schema", "description", "extents", "token_axes", "inputs", "weights_from",
             "weights", "frequencies", "nodes", "outputs", "example", "tolerance", "decoder"});
  if (!root[graph_file::kVersionKey])
    root[graph_file::kVersionKey].refuse(fmt::format("is missing; it must be {}", graph_file::kVersion));

  Workload workload = {
      .name = name,
      .config = {.architecture = "graph file", .layer_specs = {LayerSpec{}}, .rope = {.context = INT32_MAX}},
      .files = {name},
      .is_graph_file = true};
  const graph_file::Locate locate = [&](const JsonField& field) {
    std::string text = field.text();
    std::ranges::replace(text, '\\', '/');  // as Windows writes it
    std::filesystem::path path = folder / text;
    if (std::error_code ignored;
        text.empty() || text.find('\0') != std::string::npos || !std::filesystem::exists(path, ignored))
      field.refuse(fmt::format("names {}, which does not exist", path.string()));
    workload.files.push_back(path);
    return path;
  };
  workload.graph = graph_file::build_graph(root, locate);
  const std::filesystem::path weights = root["weights_from"] ? locate(root["weights_from"]) : "";
  workload.config.family = family_of(root, weights);
  if (root["weights_from"]) {
    attach_weights(workload, weights);
  } else if (workload.graph.parameters() > 0) {
    workload.notices = {name + " has no \"weights_from\"; using seeded random weights"};
  }
  if (workload.graph.is_decoder()) {
    describe_decoder(root, workload);
  } else {
    describe_program(root, locate, workload);
  }
  if (root["tolerance"]) workload.tolerance = root["tolerance"].positive();
  return workload;
}

}  // namespace megaloom
