#pragma once

#include "core/ir/builder.h"
#include "workloads/models/model_config.h"

namespace megaloom {

/// The blocks that a family builds a layer from. A `role` names a node, and a `module` its weights within the layer.
class DecoderBuilder {
 public:
  explicit DecoderBuilder(const ModelConfig& config);
  Graph build() &&;

  /// An RMS norm over each run of `width` values.
  View normalize(const std::string& role, const std::string& module, View input, int64_t width);
  View project(const std::string& role, const std::string& module, View input, int64_t outputs, bool has_bias,
               Split split = Split::kRows);
  /// A block's last matmul. It takes the shares that the first ones make, so the block needs one sum over the ranks.
  View project_back(const std::string& role, const std::string& module, View input, bool has_bias);
  View rotate(const std::string& role, View heads);
  View attend(View query, View key, View value, int64_t window);
  /// A router and its experts.
  View mix(const std::string& module, View input);

  const ModelConfig& model;
  GraphBuilder graph;

 private:
  View vocabulary(const char* name);

  View positions_;
  View sequences_;
  Rotation rotation_;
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
