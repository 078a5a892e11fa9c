#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/ir/expression.h"
#include "core/support/numeric.h"
#include "manifest/checkpoint_rules.h"

namespace megaloom {

class JsonField;
struct Family;
namespace runtime {
struct ConfigFiles;
}  // namespace runtime

struct RopeConfig {
  std::string type;
  double theta = 0;
  std::vector<float> frequencies;  ///< fewer than half a head, if only its first part rotates
  float scale = 1;                 ///< of sines and cosines
  int64_t context = 0;             ///< the longest that the scaling is meant for
  /// With longrope, what takes the place of those two for a longer context.
  std::vector<float> long_frequencies;
  int64_t long_context = 0;
};

struct MixtureConfig {
  int64_t experts = 0;  ///< 0 for a dense model
  int64_t top_k = 0;
  int64_t width = 0;
  bool normalizes = false;
  bool is_sigmoid = false;  ///< and then chooses with an e_score_correction_bias
  float weight_scale = 1;
  int64_t groups = 1;
  int64_t kept_groups = 1;
  bool has_biases = false;  ///< the router and the experts
  std::string router = "gate";
  int64_t shared_width = 0;  ///< of an expert that every token takes
  std::string shared_module = "shared_experts";
  bool gates_shared = false;  ///< by the sigmoid of `shared_module`_gate
};

/// Of the layers with Gated DeltaNet.
struct RecurrentConfig {
  int64_t key_heads = 0;
  int64_t heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t taps = 0;
};

/// The model's `head_dim` is then only the part of a key that rotates.
struct LatentConfig {
  int64_t rank = 0;  ///< 0 for ordinary attention
  int64_t plain_dim = 0;
  int64_t value_dim = 0;
  int64_t query_rank = 0;  ///< 0 if queries are projected at once
};

struct LayerSpec {
  enum class Rope : std::uint8_t { kUsual, kLocal, kNone };

  int64_t window = 0;  ///< 0 for full attention
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;  ///< on each head of queries and keys
  bool has_experts = false;
  bool row_norms = false;    ///< on all queries together, and all keys
  bool value_norm = false;   ///< on each head, without a gain
  bool has_values = true;    ///< or else the keys serve, before their norm
  bool output_gate = false;  ///< q_proj has a head of gates after each head of queries
  bool sinks = false;
  bool is_recurrent = false;
  Rope rope = Rope::kUsual;
  // 0 for the model's.
  int64_t kv_heads = 0;
  int64_t head_dim = 0;

  bool operator==(const LayerSpec&) const = default;
};

/// Constant factors, which most models lack.
struct Scalars {
  float embedding = 1;
  float residual = 1;  ///< of each block's result
  float logits = 1;
  float logit_cap = 0;  ///< if not 0, logits become cap x tanh(logits / cap)
  // As in AttentionOptions.
  float scores = 0;
  float growth = 0;
  int64_t growth_period = 1;
};

/// Of an EAGLE-3 head. The rest of its config is that of its layers.
struct HeadConfig {
  int64_t vocabulary = 0;  ///< that it drafts from
  int64_t features = 0;    ///< the hidden states that it takes from its model
  bool norm_before_residual = false;
  bool norm_before_fc = false;
  bool fc_norm = false;  ///< on each of the features
  bool norm_output = false;
};

/// A decoder, with every default resolved as transformers resolves it.
struct ModelConfig {
  const Family* family = nullptr;  ///< a graph file has one only to find its weights, if they are a model's
  std::string architecture;
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  std::vector<LayerSpec> layer_specs;
  MixtureConfig mixture;
  RecurrentConfig recurrent;
  LatentConfig latent;
  HeadConfig head;
  std::vector<int> feature_layers;  ///< whose inputs it gives out, for a head
  float epsilon = 0;
  bool norms_add_one = false;  ///< to their weights
  Expression activation;       ///< of an MLP's gate and up
  Scalars scalars;
  RopeConfig rope;
  RopeConfig local_rope;
  std::map<std::string, std::string> stored_as;  ///< the modules of a layer that are rows of another
  bool is_multimodal = false;
  std::vector<std::string> left_out;  ///< how the names of tensors begin that only this model's config rules out
  bool tied = false;
  CheckpointRules::Quantization quantization;
  bool quantizes_only_experts = false;
  std::vector<int> stop_tokens;
  float repetition_penalty = 1;
  std::string
      generation_refusal;  ///< names a setting of generation that we lack; kernels and their times do not need it
  std::vector<std::string> assumed;                        ///< "key=value" for each default that stood in for the file
  std::vector<CheckpointRules::Expectation> expectations;  ///< of another checkpoint's config, to be the same model

  [[nodiscard]] int layers() const { return static_cast<int>(layer_specs.size()); }
  /// The widest of any layer, or 0.
  [[nodiscard]] int64_t window() const;
};

/// Reads a config, or refuses it with the true reason.
ModelConfig read_model_config(const runtime::ConfigFiles& files);

/// An eos_token_id: one id, or a list.
std::vector<int> read_stop_tokens(const JsonField& field);

}  // namespace megaloom
