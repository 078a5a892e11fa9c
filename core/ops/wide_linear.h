#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// A Linear of the wgmma family, for many tokens. Only the compiler makes one, so it has no reference.
struct WideLinear {
  static constexpr const char* kName = "wide_linear";
  static constexpr int64_t kSplitUnit = 128;  ///< splits are whole multiples of this many columns

  /// The result, or partial sums for a Combine: [tokens, splits, outputs].
  View output;
  View input;
  View weight;
  View bias;
  bool gated = false;
  int64_t splits = 1;
  Grouping grouping;
  Expression activation;
  int64_t tokens = 64;  ///< of a task
  View residual;        ///< only without splits
  View rows;            ///< if set, it takes only the tokens that these WantedRows list

  /// How many of a step's tokens one task takes, at most.
  static int64_t block_tokens(const Target& target);
  /// On mma, a warp needs registers for B too, and so has fewer for sums.
  static int64_t most_tokens(const Arch& arch) { return arch.has_wgmma ? 256 : 128; }

  std::vector<View*> inputs() { return {&input, &weight, &bias, &grouping.table, &residual, &rows}; }
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
  [[nodiscard]] TaskGrid dense_grid(const TileContext& context) const;
};

}  // namespace megaloom
