#pragma once

#include "core/ops/formula.h"

namespace megaloom {

/// Stores a formula. That also copies, transposes, slices and concatenates.
struct Elementwise {
  static constexpr const char* kName = "elementwise";

  View output;
  Formula formula;

  std::vector<View*> inputs();
  [[nodiscard]] std::string attributes() const { return formula.text(); }
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
