#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Draws an index from each row of float32 scores, as that row's settings say.
struct Sample {
  static constexpr const char* kName = "sample";
  /// The compiler splits a whole draw in two, joined by candidates: [tokens, blocks, (score, index)]. For a row with
  /// top-k, top-p or min-p, the blocks also write digests: four words for each stretch of their columns.
  enum class Stage : std::uint8_t { kWhole, kBlocks, kFinal };

  View output;
  View scores;
  View settings;
  Stage stage = Stage::kWhole;
  int64_t block = 0;  ///< columns per candidate
  View candidates;
  View digests;

  /// The words of one block's digests.
  static int64_t digest_words(int64_t block);

  [[nodiscard]] std::vector<View> outputs() const { return {output, stage == Stage::kBlocks ? digests : View{}}; }
  std::vector<View*> inputs() {
    if (stage == Stage::kBlocks) return {&scores, &settings};
    return {&scores, &settings, &candidates, &digests};
  }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
