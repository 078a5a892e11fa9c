#pragma once

#include "core/ops/formula.h"

namespace megaloom {

/// Reduces a formula's rows over each sequence, and gives every token of it the result.
struct Pooling {
  static constexpr const char* kName = "pooling";
  /// A cumsum ends with the token itself.
  enum class Kind : std::uint8_t { kSum, kMean, kMax, kMin, kCumsum, kToken };
  static constexpr std::array kKinds = {"sum", "mean", "max", "min", "cumsum", "token"};

  View output;
  Formula prologue;
  Kind kind = Kind::kSum;
  int64_t index =
      0;  ///< of the one token that kToken takes; negative from the end. A shorter sequence gives its nearest

  std::vector<View*> inputs();
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
