#include "core/ops/formula.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"
#include "core/support/error.h"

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
  if (operands[operand].positions > 0) return std::nullopt;
  if (!outer.is_identity() && (outer.pads() || !std::ranges::all_of(inner.operands, &Operand::is_direct)))
    return std::nullopt;
  std::vector<Operand> all = operands;
  std::vector<Expression> renamed;
  for (const Operand& own : inner.operands) {
    renamed.push_back(Expression::variable(static_cast<int>(all.size())));
    all.push_back(own);
    if (!outer.is_identity()) all.back().indexing = outer;
  }
  std::vector<Expression> values(operands.size());
  for (std::size_t index = 0; index < values.size(); ++index)
    values[index] =
        index == operand ? inner.expression.substitute(renamed) : Expression::variable(static_cast<int>(index));
  Formula merged = of(expression.substitute(values), all, width);
  const std::size_t most = std::max({std::size_t{kMostFusedOperands}, operands.size(), inner.operands.size()});
  if (merged.operands.size() > most || merged.expression.size() > kMostTerms) return std::nullopt;
  return merged;
}

bool Formula::is_plain(std::size_t count) const {
  return operands.size() == count &&
         std::ranges::all_of(operands, [](const Operand& one) { return one.is_direct() && one.type == DType::kBf16; });
}

bool Formula::reads_positions() const {
  return std::ranges::any_of(operands, [](const Operand& one) { return one.positions > 0; });
}

void Formula::add_views(std::vector<View*>& views) {
  for (Operand& operand : operands) views.push_back(&operand.view);
}

std::string Formula::text() const {
  std::string text = expression.text();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Operand& one = operands[index];
    if (one.is_direct()) continue;
    text += fmt::format(", {}[{}{}{}]{}", static_cast<char>('a' + index), one.indexing.source_text(),
                        one.per_position != 0 ? fmt::format(" + position * {}", one.per_position) : "",
                        one.per_key != 0 ? fmt::format(" + key * {}", one.per_key) : "",
                        one.is_of_key ? " of the key" : "");
  }
  return text;
}

int64_t Formula::index(std::size_t operand, int64_t column, int position, int key_position) const {
  const Operand& one = operands[operand];
  if (one.positions > 0 && std::max(position, key_position) >= one.positions)
    throw InputError("a sequence may have at most {} tokens", one.positions);
  const int64_t source = one.indexing.source(column);
  return source < 0 ? source : source + position * one.per_position + key_position * one.per_key;
}

std::vector<float> Formula::evaluate(const Evaluation& values, int token, std::span<const float> own) const {
  std::vector<float> result(width);
  std::array<float, kMostOperands> variables{};
  for (int64_t column = 0; column < width; ++column) {
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      const View& view = operands[operand].view;
      const int64_t source = index(operand, column, values.rows()[token].position);
      variables.at(operand) = source < 0 ? 0 : (view ? values.at(view, token, source) : own[source]);
    }
    result[column] = expression.evaluate(variables);
  }
  return result;
}

void Formula::add_to(TaskGrid& grid, const TileContext& context, const char* name, const Span& tokens,
                     const Span& columns) const {
  const std::size_t first = grid.operands.size();
  int64_t positions = 0;
  for (const Operand& one : operands) {
    grid.operands.push_back(one.view);
    positions = std::max(positions, one.positions);
    if (!one.view) continue;
    const Tensor& tensor = context.tensors[one.view.tensor];
    Region region = {one.is_direct() && columns.axis >= 0 ? Span::along(columns.axis, columns.length, one.view)
                                                          : Span::of(one.view)};
    if (!tensor.is_fixed()) region.insert(region.begin(), tokens);
    region.resize(tensor.shape.size());  // an input of one integer for each token has no columns
    grid.accesses.push_back({AccessMode::kRead, one.view.tensor, region});
  }
  const auto set_of = [&](const auto& holds) {
    unsigned bits = 0;
    for (std::size_t index = 0; index < operands.size(); ++index) bits |= (holds(operands[index]) ? 1U : 0U) << index;
    return bits;
  };
  const auto cases_of = [&](const auto& text_of, std::string_view usual) {
    std::string cases;
    for (std::size_t index = 0; index < operands.size(); ++index) {
      if (const std::string text = text_of(operands[index]); text != usual)
        cases += fmt::format("    if (operand == {}) return {};\n", index, text);
    }
    return fmt::format("{{\n{}    return {};\n  }}", cases, usual);
  };
  const auto own = std::ranges::find(operands, View(), &Operand::view);
  grid.tile.members += fmt::format(
      R"(struct {} {{
  static constexpr int kWidth = {}, kFirstOperand = {}, kOperands = {}, kOwnResult = {}, kPositions = {};
  static constexpr int kWholeVectors = {:#b}, kUniform = {:#b}, kFloats = {:#b}, kIntegers = {:#b}, kOfKeys = {:#b};
  static constexpr int kGiven = {:#b};
  static MEGALOOM_DEVICE int source([[maybe_unused]] int operand, int column) {}
  static MEGALOOM_DEVICE int per_position([[maybe_unused]] int operand) {}
  static MEGALOOM_DEVICE int per_key([[maybe_unused]] int operand) {}
  {}}};
)",
      name, width, first, operands.size(), own == operands.end() ? -1 : own - operands.begin(), positions,
      set_of([](const Operand& one) {
        return one.type == DType::kBf16 && one.indexing.keeps_vectors() && one.per_position % kRowAlignment == 0;
      }),
      set_of([](const Operand& one) { return one.indexing.is_uniform(); }),
      set_of([](const Operand& one) { return one.type == DType::kF32; }),
      set_of([](const Operand& one) { return one.type == DType::kI32; }),
      set_of([](const Operand& one) { return one.is_of_key; }), set_of([&](const Operand& one) {
        if (!one.view) return true;
        const Tensor& tensor = context.tensors[one.view.tensor];
        return tensor.is_fixed() || tensor.kind == TensorKind::kInput;
      }),
      cases_of([](const Operand& one) { return one.indexing.source_text(); }, "column"),
      cases_of([](const Operand& one) { return std::to_string(one.per_position); }, "0"),
      cases_of([](const Operand& one) { return std::to_string(one.per_key); }, "0"), expression.source());
}

}  // namespace megaloom
