// Qwen2 and 2.5: Llama with biases on queries, keys and values. The later layers may have a sliding window.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_qwen2(ConfigReader& config, ModelConfig& model) {
  std::ranges::fill(model.layer_specs, LayerSpec{.qkv_bias = true});
  read_heads(config, model, {.kv_heads = 32});
  read_windows(config, model, {.size = 4096, .has_switch = true, .has_layer_types = true, .full_layers = 28});
  model.epsilon = config.positive("rms_norm_eps", 1e-6);
  model.tied = config.flag("tie_word_embeddings");
  read_rope(config, model, {.positions = 32768});
}

}  // namespace

Family qwen2() { return {{"qwen2"}, "Qwen2ForCausalLM", read_qwen2}; }

}  // namespace megaloom
