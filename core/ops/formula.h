#pragma once

#include "core/ir/indexing.h"
#include "core/ops/operator.h"

namespace megaloom {

/// A row of values, each an expression of one element of every operand. Operators hold them as prologues and epilogues.
struct Formula {
  static constexpr int kMostOperands = 8;
  static constexpr int kMostFusedOperands = 5;  ///< fusion makes no formula larger, to spare registers
  static constexpr int kMostTerms = 256;

  struct Operand {
    View view;  ///< in an epilogue, an empty one is the operator's own result
    Indexing indexing;
    DType type = DType::kBf16;
    // A table moves on by so many elements for each position: of the token, and for a score of attention, of its key.
    int64_t per_position = 0;
    int64_t per_key = 0;
    int64_t positions = 0;   ///< that the table has
    bool is_of_key = false;  ///< a score takes it from its key's row, and not its query's

    /// Whether it is read at the formula's own column and token.
    [[nodiscard]] bool is_direct() const { return indexing.is_identity() && positions == 0 && !is_of_key; }
    bool operator==(const Operand&) const = default;
  };

  /// Holds each operand once, and only if it is used.
  static Formula of(const Expression& expression, const std::vector<Operand>& operands, int64_t width);
  /// Of one bfloat16 operand, as it is.
  static Formula of(const View& view) { return {{}, {{view}}, view.width}; }
  /// With `inner` in the place of an operand, if that can be said and stays within the limits.
  [[nodiscard]] std::optional<Formula> with(std::size_t operand, const Formula& inner) const;
  /// Whether it has so many operands, all bfloat16 and direct.
  [[nodiscard]] bool is_plain(std::size_t count) const;

  [[nodiscard]] bool is_copy() const { return is_plain(1) && expression.is_identity(); }
  [[nodiscard]] bool reads_positions() const;

  void add_views(std::vector<View*>& views);
  [[nodiscard]] std::string text() const;
  /// One token's row. `own` is the result that an epilogue starts from.
  [[nodiscard]] std::vector<float> evaluate(const Evaluation& values, int token, std::span<const float> own = {}) const;
  /// Where an operand's element lies, or a negative number for padding. Refuses a position past a table.
  [[nodiscard]] int64_t index(std::size_t operand, int64_t column, int position, int key_position = 0) const;
  /// Adds its operands, its reads and its configuration to a grid of (tokens, blocks of its row).
  void add_to(TaskGrid& grid, const TileContext& context, const char* name, int64_t block) const {
    add_to(grid, context, name, Span::along(0), Span::along(1, block));
  }
  /// The same for any grid, whose tasks take these tokens and columns.
  void add_to(TaskGrid& grid, const TileContext& context, const char* name, const Span& tokens,
              const Span& columns) const;

  Expression expression;
  std::vector<Operand> operands;
  int64_t width = 0;
};

}  // namespace megaloom
