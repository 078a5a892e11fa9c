#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// How a router's scores choose experts and weight them. Its vectors are float32, with a value for each expert.
struct RouteRule {
  static constexpr int64_t kMaxGroups = 32;

  bool normalizes = false;  ///< the chosen experts' weights add up to 1
  bool is_sigmoid = false;  ///< a weight is its score's sigmoid, and not its share of the softmax
  float score_scale = 1;
  float weight_scale = 1;
  /// Only the experts of the best groups can be chosen. A group is as good as its best one or, by sigmoid, two.
  int64_t groups = 1;
  int64_t kept_groups = 1;
  View bias;           ///< of the scores
  View preference;     ///< is added to the sigmoids to choose, and not to weight
  View expert_scales;  ///< of the weights

  [[nodiscard]] std::string text() const;
};

/// Scores every expert and picks each token's best; a tie goes to the lower one.
struct Route {
  static constexpr const char* kName = "route";
  static constexpr int64_t kMaxExperts = 512;
  static constexpr int64_t kMaxTopK = 32;

  View output;  ///< [tokens, (experts, weights), top k]
  View input;
  View weight;
  View pinned;
  RouteRule rule;
  Norm norm;  ///< set by fusion

  std::vector<View*> inputs() {
    return {&input, &weight, &pinned, &norm.gain, &rule.bias, &rule.preference, &rule.expert_scales};
  }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
};

/// What follows a Route's product. Only the compiler makes one, so it has no reference.
struct TopK {
  static constexpr const char* kName = "top_k";

  View output;
  View scores;  ///< [tokens, experts], or the splits of that: [tokens, splits, experts]
  View pinned;
  RouteRule rule;
  Grouping grouping;  ///< set by fusion: it writes this one's table as well
  View picks;         ///< or, for a single token, only its experts, where they can be polled

  [[nodiscard]] std::vector<View> outputs() const { return {output, grouping.table, picks}; }
  std::vector<View*> inputs() { return {&scores, &pinned, &rule.bias, &rule.preference, &rule.expert_scales}; }
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
