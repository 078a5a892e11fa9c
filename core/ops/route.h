#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Scores every expert and picks each token's best; a tie goes to the lower one. Their weights are their share of the
/// softmax, over all experts or over the chosen ones.
struct Route {
  static constexpr const char* kName = "route";
  static constexpr int64_t kMaxExperts = 512;
  static constexpr int64_t kMaxTopK = 32;

  View output;  ///< [tokens, (experts, weights), top k]
  View input;
  View weight;
  View pinned;
  bool normalizes = false;
  Norm norm;  ///< set by fusion

  std::vector<View*> inputs() { return {&input, &weight, &pinned, &norm.gain}; }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
};

/// What follows a Route's product. Only the compiler makes one, so it has no reference.
struct TopK {
  static constexpr const char* kName = "top_k";

  View output;
  View scores;  ///< [tokens, experts], or the splits of that: [tokens, splits, experts]
  View pinned;
  bool normalizes = false;
  Grouping grouping;  ///< set by fusion: it writes this one's table as well
  View picks;         ///< or, for a single token, only its experts, where they can be polled

  [[nodiscard]] std::vector<View> outputs() const { return {output, grouping.table, picks}; }
  std::vector<View*> inputs() { return {&scores, &pinned}; }
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
