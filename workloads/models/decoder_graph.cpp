#include "workloads/models/decoder_graph.h"

#include "core/ir/builder.h"

namespace megaloom {
namespace {

View mix(GraphBuilder& graph, const std::string& module, View input, const MixtureConfig& mixture) {
  const View weight = graph.matrix(module + "gate.weight", mixture.experts, input.width);
  const View routes = graph.route("router", input, weight, mixture.top_k, mixture.normalizes);
  return graph.split(graph.experts("experts", input, routes, module + "experts.", mixture.width));
}

class DecoderBuilder {
 public:
  explicit DecoderBuilder(const ModelConfig& config)
      : config_(config),
        positions_(graph_.indices(kPositions)),
        sequences_(graph_.indices(kSequenceIds)),
        rotation_{graph_.constant("rope_frequencies", config.rope.frequencies), config.rope.scale} {}

  Graph build(int layers) && {
    const View table = vocabulary(kEmbeddingWeight);
    View hidden = graph_.embedding("embed", graph_.indices(kTokenIds), table);
    for (int layer = 0; layer < layers; ++layer) {
      graph_.enter("layers." + std::to_string(layer) + ".");
      module_ = "model.layers." + std::to_string(layer) + ".";
      hidden = graph_.add("attention_add", hidden, attend(hidden, config_.windows[layer]));
      const View input = normalize("mlp_norm", "post_attention_layernorm", hidden, config_.hidden);
      const bool has_experts = config_.mixture.experts > 0 && config_.mixture.layers[layer];
      hidden = graph_.add("mlp_add", hidden,
                          has_experts ? mix(graph_, module_ + "mlp.", input, config_.mixture) : feed_forward(input));
    }
    graph_.enter("");
    module_ = "model.";
    hidden = normalize("final_norm", "norm", hidden, config_.hidden);
    const View head = config_.tied ? table : vocabulary(kHeadWeight);
    const View logits = graph_.linear("head", hidden, head);
    graph_.output(logits, kLogits, DType::kF32);
    graph_.output(graph_.sample("sample", logits), kNextTokens, DType::kI32);
    return std::move(graph_).finish();
  }

 private:
  View vocabulary(const char* name) {
    return graph_.split(graph_.matrix(name, config_.vocabulary, config_.hidden), Split::kVocabulary);
  }

  View attend(View hidden, int64_t window) {
    const int64_t dim = config_.head_dim;
    const View input = normalize("attention_norm", "input_layernorm", hidden, config_.hidden);
    View query = project("q", "self_attn", input, config_.heads * dim, config_.qkv_bias);
    View key = project("k", "self_attn", input, config_.kv_heads * dim, config_.qkv_bias);
    const View value = project("v", "self_attn", input, config_.kv_heads * dim, config_.qkv_bias);
    if (config_.head_norms) {
      query = normalize("q_norm", "self_attn.q_norm", query, dim);
      key = normalize("k_norm", "self_attn.k_norm", key, dim);
    }
    query = graph_.rope("q_rope", query, positions_, rotation_);
    key = graph_.rope("k_rope", key, positions_, rotation_);
    const View attended = graph_.attention("attention", query, key, value, positions_, sequences_, dim, window);
    return project("o", "self_attn", attended, config_.hidden, config_.output_bias);
  }

  View feed_forward(View input) {
    const View gate = project("gate", "mlp", input, config_.intermediate, config_.mlp_bias);
    const View up = project("up", "mlp", input, config_.intermediate, config_.mlp_bias);
    return project("down", "mlp", graph_.silu_gate("gated", gate, up), config_.hidden, config_.mlp_bias);
  }

  View normalize(const std::string& role, const std::string& module, View input, int64_t width) {
    return graph_.rms_norm(role, input, graph_.gain(module_ + module + ".weight", width), config_.epsilon);
  }

  View project(const std::string& role, const std::string& block, View input, int64_t outputs, bool biased) {
    const std::string module = module_ + block + "." + role + "_proj";
    // A block's last product takes the shares that its first ones make, so it needs only one sum over the ranks.
    const Split split = role == "o" || role == "down" ? Split::kColumns : Split::kRows;
    const View product =
        graph_.linear(role, input, graph_.split(graph_.matrix(module + ".weight", outputs, input.width), split));
    return biased ? graph_.add(role + "_bias", product, graph_.bias(module + ".bias", outputs)) : product;
  }

  const ModelConfig& config_;
  GraphBuilder graph_;
  View positions_;
  View sequences_;
  Rotation rotation_;
  std::string module_;  ///< the checkpoint's prefix for the current layer
};

}  // namespace

Graph build_decoder(const ModelConfig& config, int layers) { return DecoderBuilder(config).build(layers); }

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
  graph.output(mix(graph, "mlp.", graph.input("input", {config.hidden}), config.mixture), "output", DType::kBf16);
  return std::move(graph).finish();
}

}  // namespace megaloom
