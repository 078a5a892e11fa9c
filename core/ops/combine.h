#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Adds up the parts of each row, and a residual: the splits of a product, or the weighted results of a token's
/// experts. Only the compiler makes one, so it has no reference.
struct Combine {
  static constexpr const char* kName = "combine";
  static constexpr int64_t kWidestNorm = 8192;  ///< one task then holds the row in registers

  View output;
  View parts;  ///< [tokens, parts, width]
  View residual;
  View routes;      ///< whose weights the parts have, if any
  Norm norm;        ///< set by fusion
  View normalized;  ///< the sum after that norm

  [[nodiscard]] std::vector<View> outputs() const { return {output, normalized}; }
  std::vector<View*> inputs() { return {&parts, &residual, &routes, &norm.gain}; }
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
