// Gemma 3: norms before and after each block, which add 1 to their weights; GELU; and a window in five layers of six.

#include <cmath>

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_gemma3(ConfigReader& config, ModelConfig& model) {
  read_gemma_layers(config, model);
  model.norms_add_one = true;
  model.scalars.scores = 1 / std::sqrt(config.positive("query_pre_attn_scalar", 256));
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"})
    config.only(key, "null", "and this family's caps are not supported");
  config.only("use_bidirectional_attention", "false", "and only causal attention is supported");
  const int64_t period = config.peek("layer_types") ? 6 : config.integer("sliding_window_pattern", 1, kMaxPositions, 6);
  read_windows(config, model, {.size = 4096, .has_layer_types = true, .period = period});
  read_ropes(config, model, {.positions = 131072, .theta = 1e6},
             {.positions = 131072, .theta_key = "rope_local_base_freq"});
}

View gemma3_layer(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) {
  hidden = gemma_attention(decoder, layer, hidden);
  const View input = decoder.normalize("mlp_norm", "pre_feedforward_layernorm", hidden, hidden.width);
  const View result = llama_feed_forward(decoder, layer, input);
  return decoder.add_back("mlp", hidden,
                          decoder.normalize("mlp_post_norm", "post_feedforward_layernorm", result, hidden.width));
}

}  // namespace

void read_gemma_layers(ConfigReader& config, ModelConfig& model) {
  const bool bias = config.flag("attention_bias");
  std::ranges::fill(model.layer_specs, LayerSpec{.qkv_bias = bias, .output_bias = bias, .head_norms = true});
  read_heads(config, model, {.heads = 8, .kv_heads = 4, .head_dim = 256, .may_omit_heads = true});
  model.epsilon = config.positive("rms_norm_eps", 1e-6);
  model.tied = config.flag("tie_word_embeddings", true);
  model.scalars.embedding = std::sqrt(static_cast<float>(model.hidden));
}

View gemma_attention(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) {
  const View input = decoder.normalize("attention_norm", "input_layernorm", hidden, hidden.width);
  const View result = llama_attention(decoder, layer, input);
  return decoder.add_back("attention", hidden,
                          decoder.normalize("o_post_norm", "post_attention_layernorm", result, hidden.width));
}

Family gemma3() {
  return {.model_types = {"gemma3_text"},
          .architecture = "Gemma3ForCausalLM",
          .read = read_gemma3,
          .build_layer = gemma3_layer,
          .tensors = multimodal_tensors(),
          .usual_stop_token = "1",
          .wrappers = {"gemma3"},
          .usual_vocabulary = 262208,
          .uses_gelu = true};
}

}  // namespace megaloom
