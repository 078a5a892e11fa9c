// OLMo 3: a norm after each block and none before it, norms over all queries and all keys, and a window in three layers
// of four. Only the others scale their rotation.

#include "workloads/models/family.h"

namespace megaloom {
namespace {

void read_olmo3(ConfigReader& config, ModelConfig& model) {
  const bool bias = config.flag("attention_bias");
  std::ranges::fill(model.layer_specs, LayerSpec{.qkv_bias = bias, .output_bias = bias, .row_norms = true});
  read_heads(config, model, {});
  read_windows(config, model, {.size = 4096, .has_layer_types = true, .period = 4});
  model.epsilon = config.positive("rms_norm_eps", 1e-5);
  model.tied = config.flag("tie_word_embeddings");
  const RopeDefaults rope = {.positions = 2048, .theta = 5e5};
  read_ropes(config, model, rope, rope);
}

View olmo3_layer(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) {
  View result = llama_attention(decoder, layer, hidden);
  result = decoder.normalize("o_post_norm", "post_attention_layernorm", result, hidden.width);
  hidden = decoder.add_back("attention", hidden, result);
  result = llama_feed_forward(decoder, layer, hidden);
  result = decoder.normalize("mlp_post_norm", "post_feedforward_layernorm", result, hidden.width);
  return decoder.add_back("mlp", hidden, result);
}

}  // namespace

Family olmo3() {
  return {.model_types = {"olmo3"},
          .architecture = "Olmo3ForCausalLM",
          .read = read_olmo3,
          .build_layer = olmo3_layer,
          .usual_stop_token = "50279"};
}

}  // namespace megaloom
