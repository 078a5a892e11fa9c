#pragma once

#include "core/ir/indexing.h"
#include "core/ops/operator.h"

namespace megaloom {

/// A row of values, each an expression of one element of every operand. Operators hold them as prologues and epilogues.
struct Formula {
  static constexpr int kMostOperands = 5;
  static constexpr int kMostTerms = 256;

  struct Operand {
    View view;  ///< bfloat16. In an epilogue, an empty one is the operator's own result
    Indexing indexing;

    bool operator==(const Operand&) const = default;
  };

  /// Holds each operand once, and only if it is used.
  static Formula of(const Expression& expression, const std::vector<Operand>& operands, int64_t width);
  /// With `inner` in the place of an operand, if that can be said and stays within the limits.
  [[nodiscard]] std::optional<Formula> with(std::size_t operand, const Formula& inner) const;
  /// Whether it has so many operands, and reads each at its own column.
  [[nodiscard]] bool is_plain(std::size_t count) const;

  void add_views(std::vector<View*>& views);
  [[nodiscard]] std::string text() const;
  /// One token's row. `own` is the result that an epilogue starts from.
  [[nodiscard]] std::vector<float> evaluate(const Evaluation& values, int token, std::span<const float> own = {}) const;
  /// Adds its operands, its reads and its configuration to a grid of (tokens, blocks of its row).
  void add_to(TaskGrid& grid, const TileContext& context, const char* name, int64_t block) const;

  Expression expression;
  std::vector<Operand> operands;
  int64_t width = 0;
};

}  // namespace megaloom
