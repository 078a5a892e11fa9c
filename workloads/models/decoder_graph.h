#pragma once

#include "core/ir/graph.h"
#include "workloads/models/model_config.h"

namespace megaloom {

inline constexpr const char* kEmbeddingWeight = "model.embed_tokens.weight";
inline constexpr const char* kHeadWeight = "lm_head.weight";

/// One decode step of the model's first `layers` layers, from token ids to the next ones.
Graph build_decoder(const ModelConfig& config, int layers);

/// The router and the experts of one of its layers, alone.
Graph build_moe_layer(const ModelConfig& config);
/// An MLP's up or down projection, with both ends split: over ranks, it follows an all-gather or precedes a
/// reduce-scatter.
Graph build_mlp_product(const ModelConfig& config, bool is_down);

}  // namespace megaloom
