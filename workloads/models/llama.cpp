// Llama 2 and 3, and SmolLM2. The other families say how they differ from this one.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_llama(ConfigReader& config, ModelConfig& model) {
  read_heads(config, model, {});
  model.epsilon = config.positive("rms_norm_eps", 1e-6);
  model.tied = config.flag("tie_word_embeddings");
  const bool attention_bias = config.flag("attention_bias");
  std::ranges::fill(
      model.layer_specs,
      LayerSpec{.qkv_bias = attention_bias, .output_bias = attention_bias, .mlp_bias = config.flag("mlp_bias")});
  read_rope(config, model, {.positions = 2048});
}

View attend(DecoderBuilder& decoder, const LayerSpec& layer, View input) {
  const ModelConfig& model = decoder.model;
  View query = decoder.project("q", "self_attn.q_proj", input, model.heads * model.head_dim, layer.qkv_bias);
  View key = decoder.project("k", "self_attn.k_proj", input, model.kv_heads * model.head_dim, layer.qkv_bias);
  const View value = decoder.project("v", "self_attn.v_proj", input, model.kv_heads * model.head_dim, layer.qkv_bias);
  if (layer.head_norms) {
    query = decoder.normalize("q_norm", "self_attn.q_norm", query, model.head_dim);
    key = decoder.normalize("k_norm", "self_attn.k_norm", key, model.head_dim);
  }
  query = decoder.rotate("q_rope", query);
  key = decoder.rotate("k_rope", key);
  return decoder.project_back("o", "self_attn.o_proj", decoder.attend(query, key, value, layer.window),
                              layer.output_bias);
}

View feed_forward(DecoderBuilder& decoder, const LayerSpec& layer, View input) {
  if (layer.has_experts) return decoder.mix("mlp.", input);
  const View gate = decoder.project("gate", "mlp.gate_proj", input, decoder.model.intermediate, layer.mlp_bias);
  const View up = decoder.project("up", "mlp.up_proj", input, decoder.model.intermediate, layer.mlp_bias);
  return decoder.project_back("down", "mlp.down_proj", decoder.graph.silu_gate("gated", gate, up), layer.mlp_bias);
}

}  // namespace

View llama_layer(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) {
  View input = decoder.normalize("attention_norm", "input_layernorm", hidden, hidden.width);
  hidden = decoder.graph.add("attention_add", hidden, attend(decoder, layer, input));
  input = decoder.normalize("mlp_norm", "post_attention_layernorm", hidden, hidden.width);
  return decoder.graph.add("mlp_add", hidden, feed_forward(decoder, layer, input));
}

CheckpointRules llama_tensors() {
  // A model that is saved without its head, inside another module, or after torch.compile.
  // And the places where tools put the scales of an FP8 cache.
  return {.aliases = {{"model.", ""},
                      {"", "model."},
                      {"", "_orig_mod."},
                      {"attn.k_scale", "attn.k_proj.k_scale"},
                      {"attn.v_scale", "attn.v_proj.v_scale"},
                      {"attn.k_scale", "attn.kv_scale"},
                      {"attn.v_scale", "attn.kv_scale"}},
          .ties = {{kEmbeddingWeight, kHeadWeight}},
          .ignored = {"rotary_emb.inv_freq"}};
}

Family llama() {
  return {.model_types = {"llama"}, .architecture = "LlamaForCausalLM", .read = read_llama, .usual_stop_token = "2"};
}

}  // namespace megaloom
