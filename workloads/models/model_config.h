#pragma once

#include <string>
#include <vector>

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
  std::vector<float> frequencies;
  float scale = 1;      ///< of sines and cosines
  int64_t context = 0;  ///< the longest that the scaling is meant for
};

struct MixtureConfig {
  int64_t experts = 0;  ///< 0 for a dense model
  int64_t top_k = 0;
  int64_t width = 0;
  bool normalizes = false;
};

struct LayerSpec {
  int64_t window = 0;  ///< 0 for full attention
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  bool has_experts = false;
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
  float epsilon = 0;
  RopeConfig rope;
  bool tied = false;
  CheckpointRules::Quantization quantization;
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
