#include "core/ops/pooling.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"

namespace megaloom {

std::vector<View*> Pooling::inputs() {
  std::vector<View*> views;
  prologue.add_views(views);
  return views;
}

std::string Pooling::attributes() const {
  return fmt::format("{}{} of {}", kKinds.at(static_cast<std::size_t>(kind)),
                     kind == Kind::kToken ? fmt::format(" {}", index) : "", prologue.text());
}

void Pooling::evaluate(Evaluation& values) const {
  const int64_t length = sequence_length(values.rows());
  Matrix rows = values.rows_of(output.width, [&](int token) { return prologue.evaluate(values, token); });
  const Expression::Function* join =
      Expression::find(kind == Kind::kMax ? "maximum" : (kind == Kind::kMin ? "minimum" : "add"));
  for (int64_t first = 0; first < rows.rows(); first += length) {
    auto own = rows.middleRows(first, length);
    for (int64_t token = 1; kind != Kind::kToken && token < length; ++token) {
      own.row(token) = own.row(token).binaryExpr(
          own.row(token - 1), [join](float one, float other) { return join->apply(std::array{one, other}.data()); });
    }
    if (kind == Kind::kCumsum) continue;
    const int64_t taken = kind == Kind::kToken ? (index < 0 ? length + index : index) : length - 1;
    const Eigen::RowVectorXf result = own.row(std::clamp<int64_t>(taken, 0, length - 1));
    own.rowwise() = result / (kind == Kind::kMean ? static_cast<float>(length) : 1);
  }
  values.set(output, std::move(rows));
}

TaskGrid Pooling::tile(const TileContext& context) const {
  constexpr int64_t kColumns = 64;
  constexpr int64_t kTurnTokens = 32 * kConsumerWarps * kRowAlignment / kColumns;
  const int64_t blocks = ceil_div(output.width, kColumns);
  // Every task reads its tokens' whole sequences, so there are no more tasks than SMs.
  const int64_t tokens =
      round_up(ceil_div(context.target.batch, std::max<int64_t>(context.target.workers / blocks, 1)), kTurnTokens);
  TaskGrid grid = {
      .shape = {blocks, Extent(kTokens, tokens)},
      .accesses = {{AccessMode::kWrite, output.tensor, {Span::along(1, tokens), Span::along(0, kColumns, output)}}},
      .tile = {kName,
               {{"kKind", static_cast<int64_t>(kind)},
                {"kIndex", index},
                {"kColumns", kColumns},
                {"kTokens", tokens},
                {"kFloatOutput", context.is_float(output)}},
               4 * kColumns * kTurnTokens},
      .operands = {output},
      .turns = kind == Kind::kToken ? 1 : ceil_div(context.target.batch, kTurnTokens)};
  prologue.add_to(grid, context, "Prologue", Span::all(), Span::along(0, kColumns));
  return grid;
}

}  // namespace megaloom
