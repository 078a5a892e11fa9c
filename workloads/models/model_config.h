#pragma once

#include <string>
#include <vector>

#include "core/support/numeric.h"

namespace megaloom {

class JsonField;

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
  std::vector<bool> layers;  ///< which have experts
};

/// A decoder of the Llama family, with every default resolved as transformers resolves it.
struct ModelConfig {
  std::string architecture;
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  std::vector<int64_t> windows;  ///< one per layer; 0 for full attention
  MixtureConfig mixture;
  float epsilon = 0;
  RopeConfig rope;
  bool tied = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  std::vector<int> stop_tokens;
  std::vector<std::string> assumed;  ///< "key=value" for each default that stood in for the file

  [[nodiscard]] int layers() const { return static_cast<int>(windows.size()); }
};

/// Reads a config.json, or refuses it with the true reason.
ModelConfig read_model_config(const JsonField& root);

/// An eos_token_id: one id, or a list.
std::vector<int> read_stop_tokens(const JsonField& field);

}  // namespace megaloom
