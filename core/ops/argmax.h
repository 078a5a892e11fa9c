#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// The index of each row's largest float32 value; the first, among equals.
struct Argmax {
  static constexpr const char* kName = "argmax";
  /// The compiler splits a whole argmax in two, joined by candidates: [tokens, blocks, (value, index)].
  enum class Stage : std::uint8_t { kWhole, kBlocks, kFinal };

  View output;
  View input;
  Stage stage = Stage::kWhole;
  int64_t block = 0;  ///< columns per candidate

  std::vector<View*> inputs() { return {&input}; }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
