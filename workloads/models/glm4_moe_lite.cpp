// GLM-4.7-Flash: DeepSeek-V2 with other sizes, and a router that scores by sigmoid and chooses with a bias.

#include <fmt/core.h>

#include "core/support/text.h"
#include "workloads/models/family.h"

namespace megaloom {
namespace {

void place_dense_layers(ConfigReader& config, ModelConfig& model) {
  std::vector<std::string> usual(model.layers(), "sparse");
  usual.front() = "dense";
  const JsonField types = config.read({"mlp_layer_types"}, join(usual, ", "));
  const std::vector<JsonField> items = types ? types.items() : std::vector<JsonField>();
  if (types && std::ssize(items) != model.layers()) types.refuse("must have one entry per layer");
  // Without that list, transformers takes one dense layer whatever this says.
  if (const JsonField dense = config.peek("first_k_dense_replace"); !types && dense && dense.number() != 1)
    dense.refuse("is not 1, so mlp_layer_types must say which layers are dense");
  for (int layer = 0; layer < model.layers(); ++layer) {
    const std::string type = types ? items[layer].text() : usual[layer];
    if (type != "dense" && type != "sparse") items[layer].refuse("is " + type + "; it must be dense or sparse");
    model.layer_specs[layer].has_experts = type == "sparse";
  }
}

void read_glm4_moe_lite(ConfigReader& config, ModelConfig& model) {
  read_latent_attention(config, model, {.positions = 202752, .query_rank = 768, .plain_dim = 192, .value_dim = 256});
  config.only("rope_interleave", "true", "and latent attention rotates only adjacent pairs");
  model.epsilon = config.positive("rms_norm_eps", 1e-5);
  model.mixture = {.normalizes = config.flag("norm_topk_prob", true),
                   .is_sigmoid = true,
                   .weight_scale = config.positive("routed_scaling_factor", 1.8)};
  read_shared_mixture(config, model, {.shared = 1, .top_k = 4, .has_groups = true});
  place_dense_layers(config, model);
  model.left_out = {fmt::format("model.layers.{}.", model.layers())};  // the layer that drafts tokens
}

}  // namespace

Family glm4_moe_lite() {
  Family family = {{"glm4_moe_lite"}, "Glm4MoeLiteForCausalLM", read_glm4_moe_lite, llama_layer_with<latent_attention>};
  family.tensors.fused_experts = fused_experts();
  family.usual_stop_token = "1";
  return family;
}

}  // namespace megaloom
