#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Attention among the tokens of each sequence of a step, with no cache.
struct SelfAttention {
  static constexpr const char* kName = "self_attention";

  View output;
  View query;
  View key;
  View value;
  int64_t head_dim = 0;
  bool causal = true;

  std::vector<View*> inputs() { return {&query, &key, &value}; }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
