#pragma once

#include "workloads/models/config_reader.h"
#include "workloads/models/decoder_graph.h"

namespace megaloom {

inline constexpr const char* kEmbeddingWeight = "model.embed_tokens.weight";
inline constexpr const char* kHeadWeight = "lm_head.weight";

/// Attention and then an MLP or experts, each with a norm before it and a residual around it.
View llama_layer(DecoderBuilder& decoder, const LayerSpec& layer, View hidden);
/// The ways in which transformers lets a model with Llama's tensor names be stored.
CheckpointRules llama_tensors();
/// The norms, biases, tie and RoPE, which are the same with and without experts.
void read_qwen3_layers(ConfigReader& config, ModelConfig& model);
/// How transformers stores all experts of a layer in two tensors.
std::vector<CheckpointRules::FusedExperts> fused_experts();

/// All that is known about one kind of model. Each has a file, and a line in `families`.
struct Family {
  std::vector<std::string> model_types;
  std::string architecture;
  /// Fills in the model and each of its layers, which begin with the sizes that every config has.
  void (*read)(ConfigReader& config, ModelConfig& model);
  View (*build_layer)(DecoderBuilder& decoder, const LayerSpec& layer, View hidden) = llama_layer;
  CheckpointRules tensors = llama_tensors();
  std::string usual_stop_token = "null";  ///< what transformers writes when it saves a config that had none
};

Family llama();
Family mistral();
Family mixtral();
Family qwen2();
Family qwen3();
Family qwen3_moe();

/// By a model_type or an architecture, in any letter case. Null if there is none.
const Family* find_family(const std::string& name);

}  // namespace megaloom
