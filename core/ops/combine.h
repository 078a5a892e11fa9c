#pragma once

#include "core/ops/formula.h"

namespace megaloom {

/// Adds up the parts of each row, and a residual: the splits of a product, or the weighted results of a token's
/// experts. Only the compiler makes one, so it has no reference.
struct Combine {
  static constexpr const char* kName = "combine";
  static constexpr int64_t kWidestNorm = 8192;  ///< one task then holds the row in registers
  static constexpr std::size_t kMostSteps = 2;

  /// What becomes of the sum: a norm, if there is one, and then an epilogue.
  struct Step {
    Norm norm;
    Formula formula;
  };

  View output;
  View parts;  ///< [tokens, parts, width], or a single one
  View residual;
  View routes;              ///< whose weights the parts have, if any
  Norm norm;                ///< set by fusion
  View normalized;          ///< the output after that norm
  std::vector<Step> steps;  ///< set by fusion

  [[nodiscard]] std::vector<View> outputs() const { return {output, normalized}; }
  std::vector<View*> inputs();
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
