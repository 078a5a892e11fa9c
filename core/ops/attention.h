#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Into how many parts a sequence's context is cut, each for an SM. That follows its real length.
struct AttentionSplits {
  static constexpr int64_t kMost = 64;
  static constexpr int64_t kSplitKeys = 128;

  int64_t unsplit_keys = 0;  ///< that one SM gets through in the time of a merge
  int64_t most = 1;
  /// A knob's choice, which holds from half to twice the length that it was made for.
  int64_t tuned = 0;
  int64_t tuned_keys = 0;

  [[nodiscard]] int64_t at(int64_t keys) const {
    if (2 * keys > tuned_keys && keys < 2 * tuned_keys) return tuned;
    return keys <= unsplit_keys ? 1 : std::min(most, ceil_div(keys, kSplitKeys));
  }
};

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

  View scales;  ///< of an FP8 cache, which holds keys and values divided by them

  // Prologues, set by fusion.
  Norm query_norm;
  Norm key_norm;
  Rotation rotation;

  // Set by splitting, which makes two nodes: one whose output is `parts`, and one that reads them.
  AttentionSplits splits;
  View parts;  ///< [tokens, heads, splits, head size + 2]: weighted values, the largest score, the sum of the weights

  [[nodiscard]] bool is_final() const { return output != parts; }
  [[nodiscard]] int64_t head_dim() const { return key_cache.width; }
  [[nodiscard]] int64_t heads() const { return query.width / head_dim(); }
  [[nodiscard]] int64_t kv_heads() const { return key.width / head_dim(); }
  [[nodiscard]] int64_t group() const { return query.width / key.width; }
  [[nodiscard]] int64_t visible(int64_t context) const { return window == 0 ? context : std::min(window, context); }

  std::vector<View*> inputs() {
    std::vector views = {&query,     &key,         &value,           &positions,     &sequences,
                         &key_cache, &value_cache, &query_norm.gain, &key_norm.gain, &rotation.frequencies,
                         &scales};
    if (is_final()) views.push_back(&parts);
    return views;
  }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;

  // What its tile shares with those of chunk_attention.h.
  [[nodiscard]] int64_t least_page_bytes() const { return 2 * kFragment * head_dim() * (scales ? 1 : 2); }
  [[nodiscard]] std::vector<Tile::Constant> constants(const TileContext& context) const;
  [[nodiscard]] std::vector<View> operands(const View& result) const;
  [[nodiscard]] std::vector<Access> prologue_accesses() const;
};

}  // namespace megaloom
