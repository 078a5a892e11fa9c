#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Rotates each head of a row by its token's position.
struct Rope {
  static constexpr const char* kName = "rope";

  View output;
  View input;
  View positions;
  Rotation rotation;
  int64_t head_dim = 0;  ///< what lies past the pairs stays as it is

  std::vector<View*> inputs() { return {&input, &positions, &rotation.frequencies}; }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
