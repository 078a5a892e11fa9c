// DeepSeek-V2: latent attention and, after some dense layers, experts beside shared ones.

#include <fmt/core.h>

#include <cmath>

#include "workloads/models/family.h"

namespace megaloom {
namespace {

/// transformers gives the latents' norms this, whatever rms_norm_eps says.
constexpr float kLatentEpsilon = 1e-6F;

/// YaRN makes the scores grow with the square of this.
double yarn_magnitude(ConfigReader& config, const ModelConfig& model) {
  if (model.rope.type == "default") return 1;
  const JsonField weight = config.read({"rope_scaling|rope_parameters.mscale_all_dim"}, "0");
  if (!weight || weight.number() == 0) return 1;
  return 1 + 0.1 * weight.positive() *
                 std::log(std::max(config.peek("rope_scaling|rope_parameters.factor").positive(), 1.0));
}

void read_deepseek_v2(ConfigReader& config, ModelConfig& model) {
  read_latent_attention(config, model, {.positions = 2048, .query_rank = 1536, .plain_dim = 128, .value_dim = 128});
  model.epsilon = config.positive("rms_norm_eps", 1e-6);
  config.only("mlp_bias", "false", "which is not supported");
  config.only("scoring_func", "softmax", "and this family has only softmax");
  // The publisher's code follows these two, and transformers does not.
  config.only("norm_topk_prob", "false", "which this family does not support");
  config.only("moe_layer_freq", "1", "and only 1 is supported");

  const JsonField method = config.read({"topk_method"}, "greedy");
  const bool has_groups = method && method.text() == "group_limited_greedy";
  if (method && !has_groups && method.text() != "greedy")
    method.refuse("is " + method.text() + "; it must be greedy or group_limited_greedy");
  model.mixture.weight_scale = config.positive("routed_scaling_factor", 1);
  read_shared_mixture(config, model, {.shared = 2, .top_k = 6, .has_groups = has_groups});
  const int64_t dense = config.integer("first_k_dense_replace", 0, kMaxPositions, 0);
  for (int64_t layer = dense; layer < model.layers(); ++layer) model.layer_specs[layer].has_experts = true;
}

}  // namespace

void read_latent_attention(ConfigReader& config, ModelConfig& model, const LatentDefaults& usual) {
  model.heads = model.kv_heads = config.size({"num_attention_heads"}, kMaxHeads);
  config.only("num_key_value_heads", std::to_string(model.heads), "and latent attention has one for each query head");
  LatentConfig& own = model.latent;
  own = {.rank = config.multiple("kv_lora_rank", abi::kSlabColumns, LatentAttention::kMaxRank, 512),
         .plain_dim = config.multiple("qk_nope_head_dim", kFragment, LatentAttention::kMaxHeadDim, usual.plain_dim),
         .value_dim = config.multiple("v_head_dim", kFragment, LatentAttention::kMaxHeadDim, usual.value_dim)};
  model.head_dim = config.multiple("qk_rope_head_dim", 32, LatentAttention::kMaxRotated, 64);
  if (const JsonField rank = config.peek("q_lora_rank"); rank || rank.is_absent())
    own.query_rank = config.peek_integer(rank.name(), 1, kMaxWidth, usual.query_rank);
  config.expect({{{"q_lora_rank"},
                  own.query_rank > 0 ? std::to_string(own.query_rank) : "null",
                  std::to_string(usual.query_rank)}});

  const bool bias = config.flag("attention_bias");
  std::ranges::fill(model.layer_specs, LayerSpec{.qkv_bias = bias, .output_bias = bias});
  model.tied = config.flag("tie_word_embeddings");
  read_rope(config, model, {.positions = usual.positions});
  model.scalars.scores =
      static_cast<float>(std::pow(yarn_magnitude(config, model), 2) / std::sqrt(own.plain_dim + model.head_dim));
}

void read_shared_mixture(ConfigReader& config, ModelConfig& model, const SharedMixtureDefaults& usual) {
  MixtureConfig& mixture = model.mixture;
  read_experts(config, model, {.count_keys = {"n_routed_experts"}, .top_k = usual.top_k});
  mixture.width = config.size({"moe_intermediate_size"}, kMaxWidth);
  mixture.shared_width = mixture.width * config.integer("n_shared_experts", 1, kMaxWidth / mixture.width, usual.shared);
  if (!usual.has_groups) return;
  mixture.groups = config.integer("n_group", 1, RouteRule::kMaxGroups, 1);
  mixture.kept_groups = config.integer("topk_group", 1, mixture.groups, 1);
}

View latent_attention(DecoderBuilder& decoder, const LayerSpec& layer, View input) {
  const ModelConfig& model = decoder.model;
  const auto [rank, plain_dim, value_dim, query_rank] = model.latent;
  GraphBuilder& graph = decoder.graph;
  const auto gain = [&](const char* module, int64_t width) { return graph.gain(decoder.name_of(module), width); };
  const int64_t queries = model.heads * (plain_dim + model.head_dim);
  View query = query_rank == 0
                   ? decoder.project("q", "self_attn.q_proj", input, queries, false)
                   : decoder.project("q_a", "self_attn.q_a_proj", input, query_rank, layer.qkv_bias, Split::kNone);
  const View latent =
      decoder.project("kv", "self_attn.kv_a_proj_with_mqa", input, rank + model.head_dim, layer.qkv_bias, Split::kNone);
  if (query_rank > 0) {
    query = graph.rms_norm("q_norm", query, gain("self_attn.q_a_layernorm", query_rank), kLatentEpsilon);
    query = decoder.project("q_b", "self_attn.q_b_proj", query, queries, false);
  }
  const View weight = graph.matrix(decoder.name_of("self_attn.kv_b_proj"), model.heads * (plain_dim + value_dim), rank);
  const View heads = decoder.attend({.query = query,
                                     .latent = latent,
                                     .weight = graph.split(weight, Split::kRows),
                                     .norm = {gain("self_attn.kv_a_layernorm", rank), kLatentEpsilon},
                                     .plain_dim = plain_dim,
                                     .value_dim = value_dim,
                                     .scale = model.scalars.scores});
  return decoder.project_back("o", "self_attn.o_proj", heads, layer.output_bias);
}

Family deepseek_v2() {
  Family family = {{"deepseek_v2"}, "DeepseekV2ForCausalLM", read_deepseek_v2, llama_layer_with<latent_attention>};
  family.tensors.fused_experts = fused_experts();
  family.usual_stop_token = "2";
  return family;
}

}  // namespace megaloom
