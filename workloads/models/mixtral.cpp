// Mistral with experts in place of every MLP.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_mixtral(ConfigReader& config, ModelConfig& model) {
  read_heads(config, model, {.kv_heads = 8});
  read_windows(config, model, {});
  read_experts(config, model, {.count_keys = {"num_experts", "num_local_experts"}, .top_k = 2});
  model.mixture.width = model.intermediate;
  model.mixture.normalizes = true;
  for (LayerSpec& layer : model.layer_specs) layer.has_experts = true;
  model.epsilon = config.positive("rms_norm_eps", 1e-5);
  model.tied = config.flag("tie_word_embeddings");
  read_rope(config, model, {.positions = 131072, .theta = 1e6});
}

CheckpointRules tensors() {
  CheckpointRules rules = llama_tensors();
  rules.aliases.insert(
      rules.aliases.end(),
      {{".mlp.", ".block_sparse_moe."}, {".gate_proj.", ".w1."}, {".down_proj.", ".w2."}, {".up_proj.", ".w3."}});
  rules.fused_experts = fused_experts();
  return rules;
}

}  // namespace

Family mixtral() {
  return {.model_types = {"mixtral"},
          .architecture = "MixtralForCausalLM",
          .read = read_mixtral,
          .tensors = tensors(),
          .usual_stop_token = "2"};
}

}  // namespace megaloom
