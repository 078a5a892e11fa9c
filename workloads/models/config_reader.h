#pragma once

#include <algorithm>

#include "runtime/files/config.h"
#include "workloads/models/model_config.h"

namespace megaloom {

inline constexpr int64_t kMaxWidth = 1 << 18;
inline constexpr int64_t kMaxHeads = 1024;
inline constexpr int64_t kMaxPositions = 1 << 30;

/// Reads a config, and notes each value as one that another checkpoint must share to run on the same kernels. So a
/// family cannot depend on a key that a bundle does not compare. Keys are spelt as in runtime::ConfigFiles.
class ConfigReader {
 public:
  using Keys = std::vector<std::string>;
  using Setting = CheckpointRules::Setting;

  ConfigReader(runtime::ConfigFiles files, ModelConfig& model) : files_(std::move(files)), model_(model) {}

  /// `usual` is what it means to leave the key out.
  JsonField read(const Keys& keys, const std::string& usual = "null");
  /// It has no default. Another checkpoint may leave it out, since the shapes of its tensors tell.
  int64_t size(const Keys& keys, int64_t most);
  /// Refuses any value but the usual one.
  void only(const std::string& key, const std::string& usual, const std::string& complaint);

  // These also list a default that stands in for the file.
  int64_t integer(const std::string& key, int64_t least, int64_t most, int64_t usual);
  int64_t multiple(const std::string& key, int64_t unit, int64_t most, int64_t usual);
  float positive(const std::string& key, double usual);
  bool flag(const std::string& key, bool usual = false);

  // For what a config can say in several ways: look at the keys, and then note each way.
  [[nodiscard]] JsonField peek(const std::string& key) const { return files_.find({key}); }
  [[nodiscard]] JsonField peek_first(const Keys& keys) const { return files_.find(keys); }
  int64_t peek_integer(const std::string& key, int64_t least, int64_t most, int64_t usual);
  void expect(std::vector<Setting> any_of) { model_.expectations.push_back({std::move(any_of)}); }

 private:
  runtime::ConfigFiles files_;
  ModelConfig& model_;
};

// The groups of keys that families share. Each takes the family's defaults in transformers.

struct HeadDefaults {
  int64_t heads = 32;
  int64_t kv_heads = 0;  ///< 0: as many as query heads
  int64_t head_dim = 0;  ///< 0: the hidden size over the heads
  bool may_omit_heads = false;
};
/// Refuses heads that attention cannot take, by the keys that they came from.
void require_heads(int64_t heads, int64_t kv_heads, const JsonField& kv_key, int64_t head_dim,
                   const JsonField& size_key);
void read_heads(ConfigReader& config, ModelConfig& model, const HeadDefaults& usual);

struct WindowDefaults {
  int64_t size = 0;              ///< of sliding_window; 0 for none
  bool has_switch = false;       ///< use_sliding_window
  bool has_layer_types = false;  ///< which say where the window is
  int64_t full_layers = 0;       ///< of max_window_layers, which says so without them; 0 if there is no such key
  int64_t period = 0;            ///< or else every so many-th layer has no window
};
void read_windows(ConfigReader& config, ModelConfig& model, const WindowDefaults& usual);

struct ExpertDefaults {
  ConfigReader::Keys count_keys;
  int64_t top_k = 0;
  std::string top_k_key = "num_experts_per_tok";
};
void read_experts(ConfigReader& config, ModelConfig& model, const ExpertDefaults& usual);

struct RopeDefaults {
  int64_t positions = 0;
  double theta = 1e4;
  double share = 0;          ///< of a head that rotates, if the family reads partial_rotary_factor
  int64_t head_dim = 0;      ///< if not the model's
  bool needs_type = false;   ///< transformers would assume a whole scaling without one
  bool is_longrope = false;  ///< whatever its scaling is called
  std::string theta_key = "rope_theta";
};
/// From rope_parameters, or rope_theta with rope_scaling. It works out the frequencies, so it follows `read_heads`.
void read_rope(ConfigReader& config, ModelConfig& model, const RopeDefaults& usual);
/// For a family whose layers with a window have a rotation of their own. It follows `read_windows`.
void read_ropes(ConfigReader& config, ModelConfig& model, const RopeDefaults& full, const RopeDefaults& local);

}  // namespace megaloom
