// Gemma 4: Gemma 3 with plain norms, one more on values, wider heads in the layers without a window, a scalar for each
// layer and a cap on logits. Experts, if it has any, work beside the MLP.

#include <charconv>
#include <cmath>

#include "workloads/models/family.h"

namespace megaloom {
namespace {

/// transformers saves the heads of those layers in per_layer_config, by the layer's number.
void read_layer_configs(ConfigReader& config, ModelConfig& model) {
  const JsonField all = config.peek("per_layer_config");
  for (const std::string& number : all ? all.keys() : std::vector<std::string>()) {
    int layer = -1;
    if (std::from_chars(number.data(), number.data() + number.size(), layer).ptr != number.data() + number.size() ||
        layer < 0 || layer >= model.layers())
      all[number].refuse("is not the number of a layer");
    LayerSpec& spec = model.layer_specs[layer];
    for (const std::string& key : all[number].keys()) {
      if (key != "head_dim" && key != "num_key_value_heads")
        all[number][key].refuse("cannot be set for a single layer");
      (key == "head_dim" ? spec.head_dim : spec.kv_heads) = all[number][key].integer(1, kMaxWidth);
    }
    require_heads(model.heads, spec.kv_heads != 0 ? spec.kv_heads : model.kv_heads, all[number]["num_key_value_heads"],
                  spec.head_dim != 0 ? spec.head_dim : model.head_dim, all[number]["head_dim"]);
  }
}

/// Returns their size. Another checkpoint's tensors tell whether its heads are the same.
int64_t read_global_heads(ConfigReader& config, ModelConfig& model) {
  const bool shares_keys = config.flag("attention_k_eq_v");
  LayerSpec global = model.layer_specs.back();
  if (config.peek("per_layer_config").is_absent()) {
    const JsonField kv_heads = config.peek("num_global_key_value_heads");
    global.head_dim = config.peek_integer("global_head_dim", 1, kMaxWidth, 512);
    global.kv_heads = shares_keys && kv_heads ? kv_heads.integer(1, kMaxWidth) : model.kv_heads;
    require_heads(model.heads, global.kv_heads, kv_heads, global.head_dim, config.peek("global_head_dim"));
  }
  global.has_values = !shares_keys;
  std::ranges::replace_if(model.layer_specs, [](const LayerSpec& layer) { return layer.window == 0; }, global);
  read_layer_configs(config, model);
  for (const LayerSpec& layer : model.layer_specs) {
    if (layer.head_dim != (layer.window == 0 ? model.layer_specs.back().head_dim : 0))
      config.peek("per_layer_config")
          .refuse("must give one head_dim to all layers without a window, and none to others");
  }
  return model.layer_specs.back().head_dim;
}

void read_gemma4(ConfigReader& config, ModelConfig& model) {
  if (const JsonField extra = config.read({"hidden_size_per_layer_input"}, "256");
      extra.is_absent() || (extra && extra.number() != 0))
    extra.refuse("is not 0, and embeddings for each layer are not supported");
  if (const JsonField both = config.peek("use_bidirectional_attention"); both && both.text() != "vision")
    both.refuse("is " + both.text() + ", and only causal attention is supported");
  read_gemma_layers(config, model);
  model.scalars.scores = 1;
  if (const JsonField cap = config.read({"final_logit_softcapping"}))
    model.scalars.logit_cap = static_cast<float>(cap.positive());
  if (config.flag("enable_moe_block")) {
    read_experts(config, model, {.count_keys = {"num_experts"}, .top_k = 8, .top_k_key = "top_k_experts"});
    model.mixture.width = config.size({"moe_intermediate_size"}, kMaxWidth);
    model.mixture.normalizes = true;
  }
  for (LayerSpec& layer : model.layer_specs) {
    layer.value_norm = true;
    layer.has_experts = model.mixture.experts > 0;
  }
  read_windows(config, model, {.size = 512, .has_layer_types = true, .period = 6});
  model.layer_specs.back().window = 0;  // as transformers insists
  const int64_t global_head_dim = read_global_heads(config, model);
  read_ropes(config, model, {.positions = 131072, .theta = 1e6, .head_dim = global_head_dim, .needs_type = true},
             {.positions = 131072});
}

/// The router has a norm of its own, and a scale for each expert.
View route(DecoderBuilder& decoder, View hidden) {
  GraphBuilder& graph = decoder.graph;
  const MixtureConfig& mixture = decoder.model.mixture;
  const View gain = graph.gain(decoder.name_of("router", ".scale"), hidden.width);
  const RouteRule rule = {.normalizes = true,
                          .score_scale = 1 / std::sqrt(static_cast<float>(hidden.width)),
                          .expert_scales = graph.vector(decoder.name_of("router", ".per_expert_scale"),
                                                        {mixture.experts}, 1, 0.5, DType::kF32)};
  const View input = graph.rms_norm("router_norm", hidden, gain, decoder.model.epsilon);
  return graph.route("router", input, graph.matrix(decoder.name_of("router.proj"), mixture.experts, hidden.width),
                     mixture.top_k, rule);
}

View gemma4_layer(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) {
  GraphBuilder& graph = decoder.graph;
  const ModelConfig& model = decoder.model;
  const auto normalize = [&](const char* role, const char* module, View input) {
    return decoder.normalize(role, module, input, model.hidden);
  };
  hidden = gemma_attention(decoder, layer, hidden);
  // The MLP comes between the router and the experts, whose weights cannot be fetched until they are chosen.
  const View routes = layer.has_experts ? route(decoder, hidden) : View();
  View result = decoder.mlp("", "mlp.", normalize("mlp_norm", "pre_feedforward_layernorm", hidden), model.intermediate);
  if (layer.has_experts) {
    result = normalize("down_norm", "post_feedforward_layernorm_1", result);
    const View input = normalize("experts_norm", "pre_feedforward_layernorm_2", hidden);
    const View routed = graph.split(graph.experts("experts", input, routes, decoder.name_of("experts", "."),
                                                  model.mixture.width, model.activation));
    result = graph.add("experts_add", result, normalize("experts_post_norm", "post_feedforward_layernorm_2", routed));
  }
  hidden = decoder.add_back("mlp", hidden, normalize("mlp_post_norm", "post_feedforward_layernorm", result));
  const View scalar = graph.buffer(graph.vector(decoder.name_of("layer_scalar", ""), {1}, 0.75, 0.25));
  return graph.apply("layer_scale", Expression::call("mul"), {hidden, scalar});
}

}  // namespace

Family gemma4() {
  Family family = {.model_types = {"gemma4_text"},
                   .architecture = "Gemma4ForCausalLM",
                   .read = read_gemma4,
                   .build_layer = gemma4_layer,
                   .tensors = multimodal_tensors(),
                   .usual_stop_token = "1",
                   .wrappers = {"gemma4"},
                   .uses_gelu = true,
                   .reads_layer_configs = true};
  family.tensors.fused_experts = fused_experts();
  return family;
}

}  // namespace megaloom
