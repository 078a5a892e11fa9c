#pragma once

#include "core/ops/operator.h"

namespace megaloom {

/// output = input x weight^T. Fusion adds the rest: residual + activation(norm(input) x weight^T + bias).
struct Linear {
  static constexpr const char* kName = "linear";

  View output;
  View input;
  View weight;
  Norm norm;
  View bias;
  bool gated = false;  ///< the weight interleaves gate and up rows, and the output is activation(gate, up)
  View residual;
  Grouping grouping;  ///< if set, each group has its own rows of the weight, and the output a row for each slot
  Expression activation;
  int64_t splits = 1;  ///< of the input's columns. With several, the output has a row of partial sums for each
  View picks;          ///< stands for the grouping of a single token: the group of each of its slots
  int64_t groups = 1;  ///< that there are to pick from
  View upcoming;       ///< a later matmul's weight, to bring into L2 during the wait for the picks
  View addends;        ///< if set, this is only the last split, and adds the results of the others
  View normalized;     ///< if set, also gives out the result of its layer norm

  /// The columns of an input that the warps' registers hold at once.
  static int64_t held_columns(int64_t tokens);

  /// Of `normalized`, that one of so many tasks writes.
  [[nodiscard]] int64_t normalized_columns(int64_t tasks) const {
    return round_up(ceil_div(normalized.width, tasks), kRowAlignment);
  }
  /// Adds what each of its tiles must know: its output, its weight's format, and what is fused into it.
  void describe_to(Tile& tile, const TileContext& context, int64_t tasks) const;
  [[nodiscard]] bool is_plain() const { return !norm && !bias && !gated && !residual && activation.is_identity(); }

  std::vector<View*> inputs() {
    return {&input, &weight, &norm.gain, &bias, &residual, &grouping.table, &picks, &addends, &norm.shift};
  }
  [[nodiscard]] std::vector<View> outputs() const { return {output, normalized}; }
  [[nodiscard]] std::string attributes() const;
  void evaluate(Evaluation& values) const;
  [[nodiscard]] TaskGrid tile(const TileContext& context) const;
  [[nodiscard]] TaskGrid dense_grid(const TileContext& context) const;
  [[nodiscard]] TaskGrid picked_grid(const TileContext& context) const;
};

}  // namespace megaloom
