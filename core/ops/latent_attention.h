#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// Multi-head latent attention (arXiv 2405.04434). All heads' keys and values are one matrix times a token's *latent*,
/// and the cache holds only that, with a rotated part of the key that the heads share. They are never made: the matrix
/// is applied to each query before attending, and to each result after.
struct LatentAttention {
  static constexpr const char* kName = "latent_attention";
  static constexpr int64_t kMaxRank = 512;
  static constexpr int64_t kMaxRotated = 128;
  static constexpr int64_t kMaxHeadDim = 256;
  static constexpr int64_t kMaxHeads = 32;  ///< of one rank, which attend in one task

  /// Splitting turns the whole into the four others.
  enum class Stage : std::uint8_t {
    kWhole,
    kAbsorb,  ///< multiplies each query into the space of latents
    kAppend,  ///< normalizes and rotates a token's row, and puts it in the cache
    kAttend,  ///< all heads of a token, over a split of its context
    kExpand,  ///< merges the splits, and multiplies each head's latent into its value
  };

  View output;
  View query;   ///< each head's plain part, and then the part to rotate
  View latent;  ///< and then the keys' part to rotate
  View weight;  ///< for each head, the rows that make its key's plain part, and then its value
  Norm norm;
  Rotation rotation;  ///< of adjacent pairs
  View positions;
  View sequences;
  int64_t plain_dim = 0;
  int64_t value_dim = 0;
  float scale = 0;  ///< of the scores
  View cache;       ///< [sequences, 1, context, as wide as `latent`]

  // Set by splitting.
  Stage stage = Stage::kWhole;
  View absorbed;
  View rows;                  ///< this step's, as the cache gets them
  View parts;                 ///< [tokens, heads x splits, rank + 2]: a split's result, and in float32 its weight
  bool awaits_cache = false;  ///< and reads this step's rows there
  int64_t split_keys = 0;     ///< a context has a split for every so many positions, as far as `parts` has room

  [[nodiscard]] int64_t rank() const { return norm.gain.width; }
  [[nodiscard]] int64_t rotated() const { return latent.width - rank(); }
  [[nodiscard]] int64_t heads() const { return query.width / (plain_dim + rotated()); }

  std::vector<View*> inputs();
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
