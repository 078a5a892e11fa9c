#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Gathers a row of a table for each id of a token. Several rows are each padded to whole vectors.
struct Embedding {
  static constexpr const char* kName = "embedding";
  static constexpr int64_t kWidestOfSeveral = 512 * kConsumerWarps;

  View output;
  View ids;  ///< int32, or float32 if they are computed
  View table;
  bool is_sharded = false;  ///< a rank gives zeros for the rows of the others

  std::vector<View*> inputs() { return {&ids, &table}; }
  static std::string attributes() { return {}; }
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
