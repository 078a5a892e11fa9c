#pragma once

// Attention for steps in which a sequence may have many tokens, as three operators. Only the compiler makes them, so
// they have no references.

#include "core/ops/attention.h"

namespace megaloom {

/// Lists a step's runs of tokens that attend together, longest context first.
struct TokenRuns {
  static constexpr const char* kName = "token_runs";

  View output;  ///< [tokens, 16 bytes]
  View sequences;
  View positions;
  int64_t run_tokens = 0;

  std::vector<View*> inputs() { return {&sequences, &positions}; }
  [[nodiscard]] std::string attributes() const { return "tokens=" + std::to_string(run_tokens); }
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

/// An attention's prologues and its appending. The output is the finished queries.
struct KvAppend {
  static constexpr const char* kName = "kv_append";
  static constexpr int64_t kMostParts = 4;  ///< fusion may leave it the heads as so many splits, to add up

  View output;
  Attention attention;

  std::vector<View*> inputs() { return attention.inputs(); }
  [[nodiscard]] std::string attributes() const { return attention.attributes(); }
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

/// The rest of it: causal attention over a cache that already holds this step's rows.
struct ChunkAttention {
  static constexpr const char* kName = "chunk_attention";

  View output;
  View query;
  View runs;
  Attention attention;  ///< for its caches and its shape

  /// Every warp holds whole tokens' heads in its 16 rows.
  [[nodiscard]] int64_t run_tokens() const { return kConsumerWarps * (16 / attention.group()); }

  std::vector<View*> inputs() { return {&query, &runs, &attention.key_cache, &attention.value_cache}; }
  [[nodiscard]] std::string attributes() const { return "splits=" + std::to_string(attention.splits); }
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
