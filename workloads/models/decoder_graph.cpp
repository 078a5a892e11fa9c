#include "workloads/models/decoder_graph.h"

#include "workloads/models/family.h"

namespace megaloom {
namespace {

View add_mixture(GraphBuilder& graph, const std::string& module, View input, const MixtureConfig& mixture) {
  const View weight = graph.matrix(module + "gate.weight", mixture.experts, input.width);
  const View routes = graph.route("router", input, weight, mixture.top_k, mixture.normalizes);
  return graph.split(graph.experts("experts", input, routes, module + "experts.", mixture.width));
}

}  // namespace

std::vector<CheckpointRules::FusedExperts> fused_experts() {
  return {{"gate_up_proj", {"gate_proj.weight", "up_proj.weight"}}, {"down_proj", {"down_proj.weight"}}};
}

DecoderBuilder::DecoderBuilder(const ModelConfig& config)
    : model(config),
      positions_(graph.indices(kPositions)),
      sequences_(graph.indices(kSequenceIds)),
      rotation_{graph.constant("rope_frequencies", config.rope.frequencies), config.rope.scale} {}

Graph DecoderBuilder::build() && {
  const View table = vocabulary(kEmbeddingWeight);
  View hidden = graph.embedding("embed", graph.indices(kTokenIds), table);
  for (int layer = 0; layer < model.layers(); ++layer) {
    graph.enter("layers." + std::to_string(layer) + ".");
    prefix_ = "model.layers." + std::to_string(layer) + ".";
    hidden = model.family->build_layer(*this, model.layer_specs[layer], hidden);
  }
  graph.enter("");
  prefix_ = "model.";
  hidden = normalize("final_norm", "norm", hidden, model.hidden);
  const View head = model.tied ? table : vocabulary(kHeadWeight);
  const View logits = graph.linear("head", hidden, head);
  graph.output(logits, kLogits, DType::kF32);
  graph.output(graph.sample("sample", logits), kNextTokens, DType::kI32);
  return std::move(graph).finish();
}

View DecoderBuilder::vocabulary(const char* name) {
  return graph.split(graph.matrix(name, model.vocabulary, model.hidden), Split::kVocabulary);
}

View DecoderBuilder::normalize(const std::string& role, const std::string& module, View input, int64_t width) {
  return graph.rms_norm(role, input, graph.gain(prefix_ + module + ".weight", width), model.epsilon);
}

View DecoderBuilder::project(const std::string& role, const std::string& module, View input, int64_t outputs,
                             bool has_bias, Split split) {
  const View weight = graph.split(graph.matrix(prefix_ + module + ".weight", outputs, input.width), split);
  const View product = graph.linear(role, input, weight);
  return has_bias ? graph.add(role + "_bias", product, graph.bias(prefix_ + module + ".bias", outputs)) : product;
}

View DecoderBuilder::project_back(const std::string& role, const std::string& module, View input, bool has_bias) {
  return project(role, module, input, model.hidden, has_bias, Split::kColumns);
}

View DecoderBuilder::rotate(const std::string& role, View heads) {
  return graph.rope(role, heads, positions_, rotation_);
}

View DecoderBuilder::attend(View query, View key, View value, int64_t window) {
  return graph.attention("attention", query, key, value, positions_, sequences_, model.head_dim, window);
}

View DecoderBuilder::mix(const std::string& module, View input) {
  return add_mixture(graph, prefix_ + module, input, model.mixture);
}

Graph build_decoder(const ModelConfig& config) { return DecoderBuilder(config).build(); }

Graph build_mlp_product(const ModelConfig& config, bool is_down) {
  GraphBuilder graph;
  const View input = graph.split(graph.input("input", {is_down ? config.intermediate : config.hidden}));
  const View weight = graph.matrix("weight", is_down ? config.hidden : config.intermediate, input.width);
  const View product = graph.linear("product", input, graph.split(weight, is_down ? Split::kColumns : Split::kRows));
  graph.output(product, "output", DType::kBf16);
  graph.split(product);
  return std::move(graph).finish();
}

Graph build_moe_layer(const ModelConfig& config) {
  GraphBuilder graph;
  graph.output(add_mixture(graph, "mlp.", graph.input("input", {config.hidden}), config.mixture), "output",
               DType::kBf16);
  return std::move(graph).finish();
}

}  // namespace megaloom
