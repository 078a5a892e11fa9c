#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Gathers one row of a table per token.
struct Embedding {
  static constexpr const char* kName = "embedding";

  View output;
  View ids;
  View table;
  bool is_sharded = false;  ///< a rank gives zeros for the rows of the others

  std::vector<View*> inputs() { return {&ids, &table}; }
  static std::string attributes() { return {}; }
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
