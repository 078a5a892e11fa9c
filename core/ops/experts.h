#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// The weighted sum of each token's experts, which are gated MLPs. The compiler splits it into a Group, two products
/// over its blocks, and a Combine.
struct Experts {
  static constexpr const char* kName = "experts";

  View output;
  View input;
  View routes;
  /// Every expert's rows in turn, each padded to whole strips. Gate and up interleave.
  View gate_up;
  View down;
  int64_t count = 0;
  Expression activation;  ///< of gate and up
  /// Both or neither, laid out as the rows of their matrices.
  View gate_up_bias;
  View down_bias;

  // Set by fusion.
  Norm norm;
  View residual;

  /// Gives every expert's gate and up, which are the parts of `gate_up` in turn, `width` rows each.
  static void lay_out(Tensor& gate_up, int64_t width);

  std::vector<View*> inputs() {
    return {&input, &routes, &gate_up, &down, &gate_up_bias, &down_bias, &norm.gain, &residual};
  }
  [[nodiscard]] std::string attributes() const { return "count=" + std::to_string(count) + " " + activation.text(); }
  void evaluate(Evaluation& values) const;
};

}  // namespace megaloom
