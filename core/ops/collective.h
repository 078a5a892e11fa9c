#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Joins the rows of all ranks. Shares are runs of columns, so any number of tokens will do. Only the compiler makes
/// one, so it has no reference, and it is split into Sends and a sum.
struct Collective {
  static constexpr const char* kName = "collective";
  enum class Kind : std::uint8_t { kAllReduce, kReduceScatter, kAllGather };

  View output;
  View input;
  Kind kind = Kind::kAllReduce;
  int ranks = 1;
  View residual;  ///< set by fusion

  std::vector<View*> inputs() { return {&input, &residual}; }
  [[nodiscard]] std::string attributes() const;
};

/// Copies a row, or each rank's share of it, into the sender's place in a tensor of every rank.
struct Send {
  static constexpr const char* kName = "send";

  View output;  ///< [tokens, ranks, width], or the same side by side
  View input;
  int ranks = 1;
  bool scatters = false;

  std::vector<View*> inputs() { return {&input}; }
  [[nodiscard]] std::string attributes() const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

/// Adds up what the ranks sent, in their order. Unlike a Combine it takes many tokens at once, which narrow shares
/// need.
struct RankSum {
  static constexpr const char* kName = "rank_sum";

  View output;
  View parts;  ///< [tokens, ranks, width]

  std::vector<View*> inputs() { return {&parts}; }
  static std::string attributes() { return {}; }
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
