#include "core/ops/formula.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"

namespace megaloom {

Formula Formula::of(const Expression& expression, const std::vector<Operand>& operands, int64_t width) {
  Formula result = {.width = width};
  std::vector<Expression> variables;
  for (const Operand& operand : operands) {
    const auto place = std::ranges::find(result.operands, operand) - result.operands.begin();
    if (place == std::ssize(result.operands) && expression.uses(static_cast<int>(variables.size())))
      result.operands.push_back(operand);
    variables.push_back(Expression::variable(static_cast<int>(place)));
  }
  result.expression = expression.substitute(variables);
  return result;
}

std::optional<Formula> Formula::with(std::size_t operand, const Formula& inner) const {
  const Indexing& outer = operands[operand].indexing;
  if (!outer.is_identity() && (outer.pads() || !inner.is_plain(inner.operands.size()))) return std::nullopt;
  std::vector<Operand> all = operands;
  std::vector<Expression> renamed;
  for (const Operand& own : inner.operands) {
    renamed.push_back(Expression::variable(static_cast<int>(all.size())));
    all.push_back({own.view, outer.is_identity() ? own.indexing : outer});
  }
  std::vector<Expression> values(operands.size());
  for (std::size_t index = 0; index < values.size(); ++index)
    values[index] =
        index == operand ? inner.expression.substitute(renamed) : Expression::variable(static_cast<int>(index));
  Formula merged = of(expression.substitute(values), all, width);
  if (merged.operands.size() > kMostOperands || merged.expression.size() > kMostTerms) return std::nullopt;
  return merged;
}

bool Formula::is_plain(std::size_t count) const {
  return operands.size() == count && std::ranges::all_of(operands, &Indexing::is_identity, &Operand::indexing);
}

void Formula::add_views(std::vector<View*>& views) {
  for (Operand& operand : operands) views.push_back(&operand.view);
}

std::string Formula::text() const {
  std::string text = expression.text();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (const Indexing& indexing = operands[index].indexing; !indexing.is_identity())
      text += fmt::format(", {}[{}]", static_cast<char>('a' + index), indexing.source_text());
  }
  return text;
}

std::vector<float> Formula::evaluate(const Evaluation& values, int token, std::span<const float> own) const {
  std::vector<Matrix> rows(operands.size());
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const View& view = operands[index].view;
    rows[index] = view ? values.row(view, token) : Matrix(Matrix::Map(own.data(), 1, std::ssize(own)));
  }
  std::vector<float> result(width);
  std::array<float, kMostOperands> variables{};
  for (int64_t column = 0; column < width; ++column) {
    for (std::size_t index = 0; index < operands.size(); ++index) {
      const int64_t source = operands[index].indexing.source(column);
      variables.at(index) = source < 0 ? 0 : rows[index](0, source);
    }
    result[column] = expression.evaluate(variables);
  }
  return result;
}

void Formula::add_to(TaskGrid& grid, const TileContext& context, const char* name, int64_t block) const {
  const std::size_t first = grid.operands.size();
  int own = -1;
  unsigned vectors = 0;
  std::string sources;
  for (int index = 0; index < std::ssize(operands); ++index) {
    const auto& [view, indexing] = operands[index];
    grid.operands.push_back(view);
    if (!view) own = index;
    if (indexing.keeps_vectors()) vectors |= 1U << index;
    if (!indexing.is_identity())
      sources += fmt::format("    if (operand == {}) return {};\n", index, indexing.source_text());
    if (!view) continue;
    const Span columns = indexing.is_identity() ? Span::along(1, block, view) : Span::of(view);
    const bool is_fixed = context.tensors[view.tensor].is_fixed();
    grid.accesses.push_back(
        {AccessMode::kRead, view.tensor, is_fixed ? Region{columns} : Region{Span::along(0), columns}});
  }
  grid.tile.members += fmt::format(R"(struct {} {{
  static constexpr int kWidth = {}, kFirstOperand = {}, kOperands = {}, kOwnResult = {}, kWholeVectors = {:#b};
  static MEGALOOM_DEVICE int source([[maybe_unused]] int operand, int column) {{
{}    return column;
  }}
  {}}};
)",
                                   name, width, first, operands.size(), own, vectors, sources, expression.source());
}

}  // namespace megaloom
