#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Combines two operands element by element. The right one may be a vector of weights, shared by all tokens.
struct Elementwise {
  static constexpr const char* kName = "elementwise";
  enum class Function : std::uint8_t { kAdd, kSiluGate };

  View output;
  View left;
  View right;
  Function function = Function::kAdd;

  std::vector<View*> inputs() { return {&left, &right}; }
  [[nodiscard]] std::string attributes() const { return function == Function::kAdd ? "add" : "silu_gate"; }
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
