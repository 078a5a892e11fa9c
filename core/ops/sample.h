#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Draws an index from each row of float32 scores, as that row's settings say.
struct Sample {
  static constexpr const char* kName = "sample";
  /// The compiler splits a whole draw in two, joined by candidates: [tokens, blocks, (score, index)].
  enum class Stage : std::uint8_t { kWhole, kBlocks, kFinal };

  View output;
  View scores;
  View settings;
  Stage stage = Stage::kWhole;
  int64_t block = 0;  ///< columns per candidate
  View candidates;

  std::vector<View*> inputs() { return {&scores, &settings, &candidates}; }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
