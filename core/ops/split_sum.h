#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Adds up a split product, and its residual. Only the compiler makes one, so it has no reference.
struct SplitSum {
  static constexpr const char* kName = "split_sum";

  View output;
  View parts;  ///< [tokens, splits, outputs]
  View residual;

  std::vector<View*> inputs() { return {&parts, &residual}; }
  static std::string attributes() { return {}; }
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
