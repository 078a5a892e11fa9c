#pragma once

#include "workloads/models/config_reader.h"
#include "workloads/models/decoder_graph.h"

namespace megaloom {

inline constexpr const char* kEmbeddingWeight = "model.embed_tokens.weight";
inline constexpr const char* kHeadWeight = "lm_head.weight";

/// Attention and then an MLP or experts, each with a norm before it and a residual around it.
View llama_layer(DecoderBuilder& decoder, const LayerSpec& layer, View hidden);
/// Those two blocks alone, for a family that arranges them otherwise.
View llama_attention(DecoderBuilder& decoder, const LayerSpec& layer, View input);
View llama_feed_forward(DecoderBuilder& decoder, const LayerSpec& layer, View input);
/// The same layer around another kind of attention.
template <View (*kAttend)(DecoderBuilder&, const LayerSpec&, View)>
View llama_layer_with(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) {
  View input = decoder.normalize("attention_norm", "input_layernorm", hidden, hidden.width);
  hidden = decoder.add_back("attention", hidden, kAttend(decoder, layer, input));
  input = decoder.normalize("mlp_norm", "post_attention_layernorm", hidden, hidden.width);
  return decoder.add_back("mlp", hidden, llama_feed_forward(decoder, layer, input));
}
/// Attention with a norm before and after it, and its residual.
View gemma_attention(DecoderBuilder& decoder, const LayerSpec& layer, View hidden);
/// The ways in which transformers lets a model with Llama's tensor names be stored.
CheckpointRules llama_tensors();
/// The same for one that may lie inside a multimodal model, beside towers for images and sound.
CheckpointRules multimodal_tensors();
/// What Gemma 3 and 4 read alike.
void read_gemma_layers(ConfigReader& config, ModelConfig& model);
/// The norms, biases, tie and RoPE, which are the same with and without experts.
void read_qwen3_layers(ConfigReader& config, ModelConfig& model);
/// How transformers stores all experts of a layer in two tensors.
std::vector<CheckpointRules::FusedExperts> fused_experts();

// What DeepSeek-V2 and its relatives have in common, with each one's defaults.
struct LatentDefaults {
  int64_t positions;
  int64_t query_rank;
  int64_t plain_dim;
  int64_t value_dim;
};
void read_latent_attention(ConfigReader& config, ModelConfig& model, const LatentDefaults& usual);
View latent_attention(DecoderBuilder& decoder, const LayerSpec& layer, View input);
struct SharedMixtureDefaults {
  int64_t shared;
  int64_t top_k;
  bool has_groups;
};
void read_shared_mixture(ConfigReader& config, ModelConfig& model, const SharedMixtureDefaults& usual);

/// All that is known about one kind of model. Each has a file, and a line in `families`.
struct Family {
  std::vector<std::string> model_types;
  std::string architecture;
  /// Fills in the model and each of its layers, which begin with the sizes that every config has.
  void (*read)(ConfigReader& config, ModelConfig& model);
  View (*build_layer)(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) = llama_layer;
  CheckpointRules tensors = llama_tensors();
  std::string usual_stop_token = "null";  ///< what transformers writes when it saves a config that had none
  std::vector<std::string> wrappers;      ///< the model types that may hold it as their text_config
  int64_t usual_vocabulary = 0;           ///< if published configs leave it out
  bool has_dense_mlp = true;              ///< or else its config needs no intermediate_size
  bool uses_gelu = false;                 ///< in its tanh form, which hidden_activation names, and not SiLU
  bool reads_layer_configs = false;       ///< per_layer_config
  Graph (*build_graph)(const ModelConfig& model) = nullptr;  ///< if it is more than its layers in a row
};

Family deepseek_v2();
Family gemma3();
Family gemma4();
Family glm4_moe_lite();
Family gpt_oss();
Family granite();
Family llama();
Family ministral3();
Family mistral();
Family mixtral();
Family olmo3();
Family phi3();
Family qwen2();
Family qwen3();
Family qwen3_5();
Family qwen3_5_moe();
Family qwen3_moe();
Family smollm3();

/// By a model_type, its own or else a wrapper's, or an architecture, in any letter case. Null if there is none.
const Family* find_family(const std::string& name);

}  // namespace megaloom
