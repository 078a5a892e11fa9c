#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// output = input x weight^T. Fusion adds the rest: residual + activation(norm(input) x weight^T + bias).
struct Linear {
  static constexpr const char* kName = "linear";

  View output;
  View input;
  View weight;
  Norm norm;
  View bias;
  bool gated = false;  ///< the weight interleaves gate and up rows, and the output is activation(gate) * up
  View residual;
  Grouping grouping;  ///< if set, each group has its own rows of the weight, and the output a row for each slot
  Expression activation;

  [[nodiscard]] bool is_plain() const { return !norm && !bias && !gated && !residual && activation.is_identity(); }

  std::vector<View*> inputs() { return {&input, &weight, &norm.gain, &bias, &residual, &grouping.table}; }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
  [[nodiscard]] TaskGrid dense_grid(const TileContext& context) const;
};

}  // namespace megaloom
