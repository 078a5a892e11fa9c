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

/// How a model may depart from plain attention.
struct AttentionOptions {
  float scale = 0;  ///< of the scores; 0 for one over the root of the head size
  /// That scale grows with the query's position, by 1 + growth x ln(1 + the whole periods before it).
  float growth = 0;
  int64_t growth_period = 1;
  float value_epsilon = 0;  ///< if not 0, each head of values gets an RMS norm that has no gain
  View sinks;               ///< float32: for each head, the score of one more key, whose value is zero
};

/// Appends each token's key and value to its sequence's cache, then attends over that cache.
struct Attention {
  static constexpr const char* kName = "attention";
  static constexpr int64_t kMaxGroup = 16;  ///< query heads per KV head: the tensor core's rows
  static constexpr int64_t kMaxHeadDim = 256;
  static constexpr int64_t kWideHeadDim = 512;  ///< the one size past that

  View output;
  View query;
  View key;
  View value;
  View positions;
  View sequences;
  View key_cache;
  View value_cache;
  int64_t window = 0;  ///< how many of the latest positions a token sees; 0 for all
  AttentionOptions options;

  View scales;  ///< of an FP8 cache, which holds keys and values divided by them

  // Prologues, set by fusion.
  Norm query_norm;
  Norm key_norm;
  Rotation rotation;
  View gate;  ///< and an epilogue: its sigmoid multiplies the result

  // Set by splitting, which makes two nodes: one whose output is `parts`, and one that reads them.
  AttentionSplits splits;
  View parts;  ///< [tokens, heads, splits, head size + 2]: weighted values, the largest score, the sum of the weights

  static bool takes_heads_of(int64_t size) {
    return size == kWideHeadDim || (size > 0 && size % kRowAlignment == 0 && size <= kMaxHeadDim);
  }

  [[nodiscard]] bool is_final() const { return output != parts; }
  [[nodiscard]] int64_t head_dim() const { return key_cache.width; }
  [[nodiscard]] int64_t heads() const { return query.width / head_dim(); }
  [[nodiscard]] int64_t kv_heads() const { return key.width / head_dim(); }
  [[nodiscard]] int64_t group() const { return query.width / key.width; }
  [[nodiscard]] int64_t visible(int64_t context) const { return window == 0 ? context : std::min(window, context); }

  std::vector<View*> inputs() {
    std::vector views = {&query,         &key,
                         &value,         &positions,
                         &sequences,     &key_cache,
                         &value_cache,   &query_norm.gain,
                         &key_norm.gain, &rotation.frequencies,
                         &scales,        &options.sinks,
                         &gate};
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
  /// Adds the operands that only some models have.
  [[nodiscard]] std::vector<View> with_options(std::vector<View> operands) const;
  /// The warps that share a block of keys, each for a slice of the values: one has no registers for a wide head's sums,
  /// unless it has the loader's too.
  [[nodiscard]] int64_t slices(bool has_more_registers) const;

  // Of ChunkAttention, in which every warp holds whole tokens' heads in its 16 rows.
  /// Whether long runs go through wgmma.
  [[nodiscard]] bool has_wide_runs(const Target& target) const;
  /// Of a warp in any other run. Half of its rows take half of the registers and of the scratch.
  [[nodiscard]] int64_t warp_tokens(const Arch& arch) const {
    return std::max<int64_t>((is_roomy(arch) ? 16 : 8) / group(), 1);
  }
  /// Warps that share such a run's keys, each for a part of the values.
  [[nodiscard]] int64_t run_slices(const Arch& arch) const;
  /// That one task takes.
  [[nodiscard]] int64_t run_tokens(const Target& target) const;
  static bool is_roomy(const Arch& arch) { return arch.trades_registers && !arch.is_small(); }
};

}  // namespace megaloom
