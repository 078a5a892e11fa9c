#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Normalizes each group of a row: the whole row, or each head.
struct RmsNorm {
  static constexpr const char* kName = "rms_norm";

  View output;
  View input;
  Norm norm;

  std::vector<View*> inputs() { return {&input, &norm.gain}; }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
