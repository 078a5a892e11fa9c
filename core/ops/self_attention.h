#pragma once

#include "core/ops/formula.h"

namespace megaloom {

/// Attention among the tokens of each sequence of a step, with no cache. A query that sees no key gives zeros.
struct SelfAttention {
  static constexpr const char* kName = "self_attention";

  View output;
  // Each is one operand, until fusion puts in what leads to it, such as RoPE.
  Formula query;
  Formula key;
  Formula value;
  int64_t head_dim = 0;
  bool causal = true;
  /// An epilogue of each scaled score, such as a mask. Its columns are the heads.
  Formula score = {.operands = {{}}, .width = query.width / head_dim};

  std::vector<View*> inputs();
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
