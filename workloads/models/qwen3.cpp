// Qwen2 with a norm on each head of queries and keys, in place of the biases.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_qwen3(ConfigReader& config, ModelConfig& model) {
  read_heads(config, model, {.kv_heads = 32, .head_dim = 128});
  read_windows(config, model, {.size = 4096, .has_switch = true, .has_layer_types = true, .full_layers = 28});
  read_qwen3_layers(config, model);
}

}  // namespace

void read_qwen3_layers(ConfigReader& config, ModelConfig& model) {
  model.epsilon = config.positive("rms_norm_eps", 1e-6);
  model.tied = config.flag("tie_word_embeddings");
  const bool attention_bias = config.flag("attention_bias");
  for (LayerSpec& layer : model.layer_specs) {
    layer.head_norms = true;
    layer.qkv_bias = layer.output_bias = attention_bias;
  }
  read_rope(config, model, {.positions = 32768});
}

Family qwen3() { return {{"qwen3"}, "Qwen3ForCausalLM", read_qwen3}; }

}  // namespace megaloom
