// gpt-oss: experts with a clamped SwiGLU, a window in every other layer, a sink for each head, and biases everywhere.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

/// transformers has these constants in its code, whatever swiglu_limit says.
Expression clamped_swiglu() {
  const auto with = [](const char* function, const Expression& value, float constant) {
    return Expression::call(function, {value, Expression::constant(constant)});
  };
  const Expression floor = Expression::call("neg", {Expression::constant(7)});  // as a graph file spells it
  const Expression gate = with("minimum", Expression::variable(0), 7);
  const Expression up = Expression::call("maximum", {with("minimum", Expression::variable(1), 7), floor});
  const Expression swish = with("mul", Expression::call("silu", {with("mul", gate, 1.702F)}), 1 / 1.702F);
  return Expression::call("mul", {swish, with("add", up, 1)});
}

void read_gpt_oss(ConfigReader& config, ModelConfig& model) {
  const bool bias = config.flag("attention_bias", true);
  std::ranges::fill(model.layer_specs,
                    LayerSpec{.qkv_bias = bias, .output_bias = bias, .has_experts = true, .sinks = true});
  read_heads(config, model, {.heads = 64, .kv_heads = 8, .head_dim = 64});
  read_windows(config, model, {.size = 128, .has_layer_types = true, .period = 2});
  model.mixture = {.width = model.intermediate, .normalizes = true, .has_biases = true, .router = "router"};
  read_experts(config, model, {.count_keys = {"num_experts", "num_local_experts"}, .top_k = 4});
  config.only("swiglu_limit", "7", "and only 7 is supported");
  model.activation = clamped_swiglu();
  model.epsilon = config.positive("rms_norm_eps", 1e-5);
  model.tied = config.flag("tie_word_embeddings");
  read_rope(config, model, {.positions = 131072, .theta = 1.5e5, .needs_type = true});
}

}  // namespace

Family gpt_oss() {
  Family family = {{"gpt_oss"}, "GptOssForCausalLM", read_gpt_oss};
  family.tensors.fused_experts = fused_experts();
  for (CheckpointRules::FusedExperts& experts : family.tensors.fused_experts) experts.takes_turns = true;
  return family;
}

}  // namespace megaloom
