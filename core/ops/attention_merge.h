#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Joins the parts of a split attention. Only the compiler makes one, so it has no reference.
struct AttentionMerge {
  static constexpr const char* kName = "attention_merge";

  View output;
  /// [tokens, heads, splits, head size + 2]: weighted values, then the largest score and the sum of the weights.
  View partial_sums;

  std::vector<View*> inputs() { return {&partial_sums}; }
  static std::string attributes() { return {}; }
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
