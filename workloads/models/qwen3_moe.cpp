// Qwen3 with many small experts in place of most MLPs.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_mixture(ConfigReader& config, ModelConfig& model) {
  read_experts(config, model, {.count_keys = {"num_local_experts", "num_experts"}, .top_k = 8});
  model.mixture.width = config.size({"moe_intermediate_size"}, kMaxWidth);
  model.mixture.normalizes = config.flag("norm_topk_prob");
  const int64_t step = config.integer("decoder_sparse_step", 1, kMaxPositions, 1);
  for (int layer = 0; layer < model.layers(); ++layer) model.layer_specs[layer].has_experts = (layer + 1) % step == 0;
  const JsonField dense = config.read({"mlp_only_layers"});
  for (const JsonField& item : dense ? dense.items() : std::vector<JsonField>()) {
    if (const int64_t layer = item.integer(0, kMaxPositions); layer < model.layers())
      model.layer_specs[layer].has_experts = false;
  }
}

void read_qwen3_moe(ConfigReader& config, ModelConfig& model) {
  read_heads(config, model, {.kv_heads = 4});
  read_windows(config, model, {.size = 4096, .has_switch = true});
  read_mixture(config, model);
  read_qwen3_layers(config, model);
}

}  // namespace

Family qwen3_moe() {
  Family family = {{"qwen3_moe"}, "Qwen3MoeForCausalLM", read_qwen3_moe};
  family.tensors.fused_experts = fused_experts();
  return family;
}

}  // namespace megaloom
