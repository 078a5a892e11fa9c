#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Appends each token's key and value to its sequence's cache, then attends over that cache.
struct Attention {
  static constexpr const char* kName = "attention";
  static constexpr int64_t kMaxGroup = 16;  ///< query heads per KV head: the tensor core's rows
  static constexpr int64_t kMaxHeadDim = 256;

  View output;
  View query;
  View key;
  View value;
  View positions;
  View sequences;
  View key_cache;
  View value_cache;
  int64_t window = 0;  ///< how many of the latest positions a token sees; 0 for all

  // Prologues, set by fusion.
  Norm query_norm;
  Norm key_norm;
  Rotation rotation;
  /// Above 1, the context is cut in parts and the output holds their partial sums, for AttentionMerge.
  int64_t splits = 1;

  [[nodiscard]] int64_t head_dim() const { return key_cache.width; }
  [[nodiscard]] int64_t heads() const { return query.width / head_dim(); }
  [[nodiscard]] int64_t kv_heads() const { return key.width / head_dim(); }
  [[nodiscard]] int64_t group() const { return query.width / key.width; }
  [[nodiscard]] int64_t visible(int64_t context) const { return window == 0 ? context : std::min(window, context); }

  std::vector<View*> inputs() {
    return {&query,     &key,         &value,           &positions,     &sequences,
            &key_cache, &value_cache, &query_norm.gain, &key_norm.gain, &rotation.frequencies};
  }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;

  // What its tile shares with those of chunk_attention.h.
  [[nodiscard]] std::vector<Tile::Constant> constants(const TileContext& context) const;
  [[nodiscard]] std::vector<View> operands(const View& result) const;
  [[nodiscard]] std::vector<Access> prologue_accesses() const;
};

}  // namespace megaloom
