// Llama 2 and 3, and SmolLM2. The other families say how they differ from this one.

#include <cmath>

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

}  // namespace

View llama_attention(DecoderBuilder& decoder, const LayerSpec& layer, View input) {
  const int64_t dim = decoder.head_dim(layer);
  const int64_t queries = decoder.model.heads * dim;
  const int64_t keys = (layer.kv_heads != 0 ? layer.kv_heads : decoder.model.kv_heads) * dim;
  const auto project = [&](const char* role, const std::string& module, int64_t outputs) {
    return decoder.project(role, "self_attn." + module, input, outputs, layer.qkv_bias);
  };
  View query = project("q", layer.output_gate ? rows_of("q_proj", 0, dim, 2 * dim) : "q_proj", queries);
  View key = project("k", "k_proj", keys);
  const View value = layer.has_values ? project("v", "v_proj", keys) : key;
  const View gate = layer.output_gate ? project("g", rows_of("q_proj", dim, 2 * dim, 2 * dim), queries) : View();
  if (layer.head_norms || layer.row_norms) {
    query = decoder.normalize("q_norm", "self_attn.q_norm", query, layer.row_norms ? queries : dim);
    // Random weights must give scores of about 1, whatever their scale. Larger ones make a rounding pick another key.
    const float scale = decoder.model.scalars.scores;
    const float size = scale == 0 ? 1 : 1 / (scale * std::sqrt(static_cast<float>(dim)));
    key = decoder.normalize("k_norm", "self_attn.k_norm", key, layer.row_norms ? keys : dim, size);
  }
  query = decoder.rotate("q_rope", query, layer);
  key = decoder.rotate("k_rope", key, layer);
  View heads = decoder.attend(query, key, value, layer);
  if (gate) heads = decoder.graph.apply("output_gate", Expression::gating(Expression::call("sigmoid")), {gate, heads});
  return decoder.project_back("o", "self_attn.o_proj", heads, layer.output_bias);
}

View llama_feed_forward(DecoderBuilder& decoder, const LayerSpec& layer, View input) {
  if (layer.has_experts) return decoder.mix("mlp.", input);
  return decoder.mlp("", "mlp.", input, decoder.model.intermediate, layer.mlp_bias);
}

View llama_layer(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) {
  return llama_layer_with<llama_attention>(decoder, layer, hidden);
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

CheckpointRules multimodal_tensors() {
  CheckpointRules rules = llama_tensors();
  // Since transformers 4.52, and before.
  rules.aliases.insert(rules.aliases.begin(), {{"model.", "model.language_model."}, {"", "language_model."}});
  for (const std::string tower :
       {"vision_tower.", "visual.", "audio_tower.", "multi_modal_projector.", "embed_vision.", "embed_audio."})
    rules.left_out.insert(rules.left_out.end(), {tower, "model." + tower});
  return rules;
}

Family llama() {
  return {.model_types = {"llama"}, .architecture = "LlamaForCausalLM", .read = read_llama, .usual_stop_token = "2"};
}

}  // namespace megaloom
