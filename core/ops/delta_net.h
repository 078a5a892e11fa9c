#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Gated DeltaNet (arXiv 2412.06464), from its projections to its normalized and gated heads. Queries, keys and values
/// pass through a short causal convolution. In place of a KV cache, each head has a matrix S, and a token makes it
///   S' = decay x S + rate x (value - decay x S key) key^T.
/// The head's result is S' query.
struct DeltaNet {
  static constexpr const char* kName = "delta_net";
  static constexpr int64_t kMaxHeadDim = 128;
  static constexpr int64_t kMaxTaps = 4;

  View output;
  View query;  ///< this and the keys may have fewer heads, each of which serves several in a row
  View key;
  View value;
  View gate;
  View rate;   ///< a value for each head, before its sigmoid
  View decay;  ///< the same, before its bias, softplus and scale
  View positions;
  View sequences;

  // Every rank has these weights whole.
  View filter;         ///< [channels of queries, keys and values, taps]
  View decay_weights;  ///< the logarithm of each head's scale, and then each one's bias
  Norm norm;

  View state;    ///< [sequences, heads, value size, key size]
  View history;  ///< [sequences, heads, taps - 1, channels]: the convolution's last inputs. No two heads share any

  View chunks;  ///< set by splitting, for tiles that cannot look at every row of a step

  [[nodiscard]] int64_t heads() const { return rate.width; }
  [[nodiscard]] int64_t key_dim() const { return state.width; }
  [[nodiscard]] int64_t value_dim() const { return norm.gain.width; }
  [[nodiscard]] int64_t key_heads() const { return key.width / key_dim(); }

  std::vector<View*> inputs() {
    return {&query,     &key,    &value,         &gate,      &rate,  &decay,   &positions,
            &sequences, &filter, &decay_weights, &norm.gain, &state, &history, &chunks};
  }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

/// Lists a step's chunks: all of each sequence's rows. Only the compiler makes it.
struct ChunkList {
  static constexpr const char* kName = "chunk_list";

  View output;  ///< their count, and then each one's first row
  View sequences;
  View positions;

  std::vector<View*> inputs() { return {&sequences, &positions}; }
  static std::string attributes() { return {}; }
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
