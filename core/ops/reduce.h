#pragma once

#include "core/ops/formula.h"

namespace megaloom {

/// Cuts a formula's row into runs, and reduces each to one value or normalizes it. A batched product is the sum of one.
struct Reduce {
  static constexpr const char* kName = "reduce";
  enum class Kind : std::uint8_t { kSum, kMean, kMax, kMin, kSoftmax, kLogSoftmax, kLayerNorm };
  static constexpr std::array kKinds = {"sum", "mean", "max", "min", "softmax", "log_softmax", "layer_norm"};

  View output;
  Formula prologue;
  Kind kind = Kind::kSum;
  int64_t length = 1;  ///< of a run
  float epsilon = 0;
  Formula epilogue = {.operands = {{}}, .width = output.width};

  static constexpr bool normalizes(Kind kind) { return kind >= Kind::kSoftmax; }

  std::vector<View*> inputs();
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
