#pragma once

#include "core/ops/formula.h"

namespace megaloom {

/// Multiplies each token's own matrices on the tensor cores: [batch, rows, inner] by [batch, columns, inner]. The inner
/// size is padded to whole vectors, and the result to [batch, whole bands of rows, whole vectors].
struct BatchedMatmul {
  static constexpr const char* kName = "batched_matmul";
  static constexpr int64_t kBand = 16;

  View output;
  Formula left;
  Formula right;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t inner = 0;

  /// Whether the padding leaves the tensor cores enough to do.
  static bool suits(int64_t rows, int64_t columns, int64_t inner) { return rows >= 4 && columns >= 8 && inner >= 16; }

  [[nodiscard]] int64_t batch() const { return left.width / (rows * inner); }
  [[nodiscard]] int64_t padded_rows() const { return round_up(rows, kBand); }
  [[nodiscard]] int64_t padded_columns() const { return round_up(columns, kRowAlignment); }

  std::vector<View*> inputs();
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
};

}  // namespace megaloom
