#pragma once

// Attention for steps in which a sequence may have many tokens, as three operators. Only the compiler makes them, so
// they have no references.

#include "core/ops/attention.h"

namespace megaloom {

/// Lists a step's runs of tokens that attend together, longest context first.
struct TokenRuns {
  static constexpr const char* kName = "token_runs";

  View output;    ///< 16 bytes for each split of each run
  View arrivals;  ///< zeros, in which the splits of a run and a head count each other
  View sequences;
  View positions;
  int64_t run_tokens = 0;
  int64_t kv_heads = 0;
  int64_t window = 0;
  int64_t shares = 1;         ///< into which a step's keys are divided; a run is split by how many of them it has
  int64_t pinned_splits = 0;  ///< the most of a run, however short. 0 leaves that to its length

  [[nodiscard]] std::vector<View> outputs() const { return {output, arrivals}; }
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
  View parts;  ///< of the runs that are split; only it reads them
  View runs;
  View arrivals;
  int64_t shares = 1;
  Attention attention;  ///< for its caches and its shape

  [[nodiscard]] std::vector<View> outputs() const { return {output, parts}; }
  std::vector<View*> inputs() {
    return {&query,
            &runs,
            &arrivals,
            &attention.key_cache,
            &attention.value_cache,
            &attention.scales,
            &attention.options.sinks,
            &attention.gate};
  }
  static std::string attributes() { return {}; }
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
