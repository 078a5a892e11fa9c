#include "workloads/models/decoder_graph.h"

#include <fmt/core.h>

#include "workloads/models/family.h"

namespace megaloom {
namespace {

View add_router(GraphBuilder& graph, const std::string& module, View input, const MixtureConfig& mixture) {
  const std::string router = module + mixture.router;
  const View weight = graph.matrix(router + ".weight", mixture.experts, input.width);
  RouteRule rule = {.normalizes = mixture.normalizes,
                    .is_sigmoid = mixture.is_sigmoid,
                    .weight_scale = mixture.weight_scale,
                    .groups = mixture.groups,
                    .kept_groups = mixture.kept_groups};
  if (mixture.has_biases) rule.bias = graph.vector(router + ".bias", {mixture.experts}, 0, 0.5, DType::kF32);
  if (mixture.is_sigmoid) {
    rule.preference =
        graph.buffer(graph.vector(router + ".e_score_correction_bias", {mixture.experts}, 0, 0.125, DType::kF32));
  }
  return graph.route("router", input, weight, mixture.top_k, rule);
}

View add_experts(GraphBuilder& graph, const std::string& module, View input, View routes, const ModelConfig& model) {
  return graph.split(graph.experts("experts", input, routes, module + "experts.", model.mixture.width, model.activation,
                                   model.mixture.has_biases));
}

Expression times(const Expression& value, float factor) {
  return factor == 1 ? value : Expression::call("mul", {value, Expression::constant(factor)});
}

}  // namespace

std::string rows_of(const std::string& module, int64_t first, int64_t end, int64_t period) {
  return fmt::format("{}[{}:{}/{}]", module, first, end, period);
}

std::vector<CheckpointRules::FusedExperts> fused_experts() {
  return {{"gate_up_proj", {"gate_proj.weight", "up_proj.weight"}}, {"down_proj", {"down_proj.weight"}}};
}

DecoderBuilder::DecoderBuilder(const ModelConfig& config)
    : model(config),
      positions_(graph.indices(kPositions)),
      sequences_(graph.indices(kSequenceIds)),
      rotation_{graph.constant(kRopeFrequencies, config.rope.frequencies), config.rope.scale} {
  if (const RopeConfig& local = config.local_rope; !local.frequencies.empty())
    local_rotation_ = {graph.constant("local_rope_frequencies", local.frequencies), local.scale};
}

Graph DecoderBuilder::build() && {
  std::vector<View> hidden = {embed()};
  for (int layer = 0; layer < model.layers(); ++layer) {
    enter(layer);
    hidden.push_back(model.family->build_layer(*this, model.layer_specs[layer], hidden.back()));
  }

  enter(-1);
  const View normalized = normalize("final_norm", "norm", hidden.back(), model.hidden);
  draw(normalized, model.tied ? graph.graph().find(kEmbeddingWeight) : vocabulary(kHeadWeight));

  std::vector<View> features;
  features.reserve(model.feature_layers.size());
  for (const int layer : model.feature_layers) features.push_back(hidden[std::min(layer, model.layers())]);
  if (!features.empty()) graph.output(graph.concatenate(kFeatures, features), kFeatures, DType::kBf16);
  return std::move(graph).finish();
}

View DecoderBuilder::embed() {
  const View table = vocabulary(kEmbeddingWeight);
  return scale("embed_scale", graph.embedding("embed", graph.indices(kTokenIds), table), model.scalars.embedding);
}

void DecoderBuilder::enter(int layer) {
  const std::string scope = layer < 0 ? "" : "layers." + std::to_string(layer) + ".";
  graph.enter(scope);
  prefix_ = "model." + scope;
}

void DecoderBuilder::draw(View normalized, View head) {
  const View logits = finish_logits(graph.linear("head", normalized, head));
  graph.output(logits, kLogits, DType::kF32);
  graph.output(graph.sample("sample", logits), kNextTokens, DType::kI32);
}

View DecoderBuilder::vocabulary(const char* name) {
  return graph.split(graph.matrix(name, model.vocabulary, model.hidden), Split::kVocabulary);
}

std::string DecoderBuilder::name_of(const std::string& module, const char* parameter) const {
  const std::string& stored = model.stored_as.contains(module) ? model.stored_as.at(module) : module;
  const std::size_t rows = std::min(stored.find('['), stored.size());
  return prefix_ + stored.substr(0, rows) + parameter + stored.substr(rows);
}

View DecoderBuilder::normalize(const std::string& role, const std::string& module, View input, int64_t width,
                               float size) {
  const View gain = graph.vector(name_of(module), {width}, model.norms_add_one ? size - 1 : size, size / 2);
  return graph.rms_norm(role, input, gain, model.epsilon, model.norms_add_one);
}

View DecoderBuilder::project(const std::string& role, const std::string& module, View input, int64_t outputs,
                             bool has_bias, Split split) {
  const View weight = graph.split(graph.matrix(name_of(module), outputs, input.width), split);
  const View product = graph.linear(role, input, weight);
  return has_bias ? graph.add(role + "_bias", product, graph.bias(name_of(module, ".bias"), outputs)) : product;
}

View DecoderBuilder::project_back(const std::string& role, const std::string& module, View input, bool has_bias) {
  return project(role, module, input, model.hidden, has_bias, Split::kColumns);
}

View DecoderBuilder::add_back(const std::string& role, View hidden, View result) {
  return graph.add(role + "_add", hidden, scale(role + "_scale", result, model.scalars.residual));
}

View DecoderBuilder::rotate(const std::string& role, View heads, const LayerSpec& layer) {
  if (layer.rope == LayerSpec::Rope::kNone) return heads;
  return graph.rope(role, heads, positions_, layer.rope == LayerSpec::Rope::kLocal ? local_rotation_ : rotation_,
                    head_dim(layer));
}

View DecoderBuilder::attend(View query, View key, View value, const LayerSpec& layer) {
  AttentionOptions options = {model.scalars.scores, model.scalars.growth, model.scalars.growth_period,
                              layer.value_norm ? model.epsilon : 0};
  if (layer.sinks)
    options.sinks =
        graph.split(graph.vector(name_of("self_attn", ".sinks"), {model.heads}, 2, 1, DType::kF32), Split::kRows);
  return graph.attention("attention", query, key, value, positions_, sequences_, head_dim(layer), layer.window,
                         options);
}

View DecoderBuilder::attend(LatentAttention given) {
  std::tie(given.positions, given.sequences, given.rotation) = std::tie(positions_, sequences_, rotation_);
  return graph.latent_attention("attention", given);
}

View DecoderBuilder::recur(const std::string& module, DeltaNet given) {
  std::tie(given.positions, given.sequences, given.norm.epsilon) = std::tie(positions_, sequences_, model.epsilon);
  return graph.delta_net("delta_net", given, name_of(module, "."), model.recurrent.key_dim, model.recurrent.taps);
}

View DecoderBuilder::mlp(const std::string& role, const std::string& module, View input, int64_t width, bool has_bias) {
  const View gate = project(role + "gate", module + "gate_proj", input, width, has_bias);
  const View up = project(role + "up", module + "up_proj", input, width, has_bias);
  return project_back(role + "down", module + "down_proj", graph.apply(role + "gated", model.activation, {gate, up}),
                      has_bias);
}

// The shared expert comes between the router and the others, whose weights cannot be fetched until they are chosen.
View DecoderBuilder::mix(const std::string& module, View input) {
  const MixtureConfig& mixture = model.mixture;
  const View routes = add_router(graph, prefix_ + module, input, mixture);
  if (mixture.shared_width == 0) return add_experts(graph, prefix_ + module, input, routes, model);
  const std::string own = module + mixture.shared_module;
  const View gate =
      mixture.gates_shared ? project("shared_weight", own + "_gate", input, 1, false, Split::kNone) : View();
  const View shared = mlp("shared_", own + ".", input, mixture.shared_width);
  const View routed = add_experts(graph, prefix_ + module, input, routes, model);
  if (!gate) return graph.add("shared_add", routed, shared);
  const Expression gated = Expression::gating(Expression::call("sigmoid", {Expression::variable(2)}));
  return graph.apply("shared_add", Expression::call("add", {{}, gated}), {routed, shared, gate});
}

View DecoderBuilder::scale(const std::string& role, View input, float factor) {
  return factor == 1 ? input : graph.apply(role, times({}, factor), {input});
}

View DecoderBuilder::finish_logits(View logits) {
  const float cap = model.scalars.logit_cap;
  if (cap == 0) return scale("logit_scale", logits, model.scalars.logits);
  return graph.apply("logit_cap", times(Expression::call("tanh", {times({}, model.scalars.logits / cap)}), cap),
                     {logits});
}

Graph build_decoder(const ModelConfig& config) {
  return config.family->build_graph != nullptr ? config.family->build_graph(config) : DecoderBuilder(config).build();
}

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
  const View input = graph.input("input", {config.hidden});
  const View routes = add_router(graph, "mlp.", input, config.mixture);
  graph.output(add_experts(graph, "mlp.", input, routes, config), "output", DType::kBf16);
  return std::move(graph).finish();
}

}  // namespace megaloom
