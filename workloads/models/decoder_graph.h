#pragma once

#include "core/ir/builder.h"
#include "workloads/models/model_config.h"

namespace megaloom {

inline constexpr const char* kRopeFrequencies = "rope_frequencies";

/// A module that is stored as rows `first` to `end` of every `period` rows of another.
std::string rows_of(const std::string& module, int64_t first, int64_t end, int64_t period);

/// The blocks that a family builds a layer from. A `role` names a node, and a `module` its weights within the layer.
class DecoderBuilder {
 public:
  explicit DecoderBuilder(const ModelConfig& config);
  Graph build() &&;

  // Its parts.
  View embed();
  /// The blocks that follow belong to this layer, or with -1 to the model.
  void enter(int layer);
  /// Gives out the logits and the next tokens.
  void draw(View normalized, View head);

  /// The whole name of a layer's weight.
  [[nodiscard]] std::string name_of(const std::string& module, const char* parameter = ".weight") const;

  /// An RMS norm over each run of `width` values. A random gain is about `size`.
  View normalize(const std::string& role, const std::string& module, View input, int64_t width, float size = 1);
  View project(const std::string& role, const std::string& module, View input, int64_t outputs, bool has_bias,
               Split split = Split::kRows);
  /// A block's last matmul. It takes the shares that the first ones make, so the block needs one sum over the ranks.
  View project_back(const std::string& role, const std::string& module, View input, bool has_bias);
  /// Adds a block's result to the residual stream.
  View add_back(const std::string& role, View hidden, View result);
  View rotate(const std::string& role, View heads, const LayerSpec& layer);
  View attend(View query, View key, View value, const LayerSpec& layer);
  // These two fill in what the model knows of the operator.
  View attend(LatentAttention given);
  View recur(const std::string& module, DeltaNet given);
  /// A gated MLP. Its roles are gate, up and down, after `role`.
  View mlp(const std::string& role, const std::string& module, View input, int64_t width, bool has_bias = false);
  /// A router and its experts, and a shared one if the model has it.
  View mix(const std::string& module, View input);

  [[nodiscard]] int64_t head_dim(const LayerSpec& layer) const {
    return layer.head_dim != 0 ? layer.head_dim : model.head_dim;
  }

  const ModelConfig& model;
  GraphBuilder graph;

 private:
  View vocabulary(const char* name);
  View scale(const std::string& role, View input, float factor);
  View finish_logits(View logits);

  View positions_;
  View sequences_;
  Rotation rotation_;
  Rotation local_rotation_;
  std::string prefix_;  ///< of the current layer's weights
};

/// One decode step, from token ids to the next ones.
Graph build_decoder(const ModelConfig& config);

/// The router and the experts of one of its layers, alone.
Graph build_moe_layer(const ModelConfig& config);
/// An MLP's up or down projection, with both ends split: over ranks, it follows an all-gather or precedes a
/// reduce-scatter.
Graph build_mlp_product(const ModelConfig& config, bool is_down);

}  // namespace megaloom
