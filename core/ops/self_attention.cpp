#include "core/ops/self_attention.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"

namespace megaloom {

std::vector<View*> SelfAttention::inputs() {
  std::vector<View*> views;
  for (Formula* formula : {&query, &key, &value, &score}) formula->add_views(views);
  return views;
}

std::string SelfAttention::attributes() const {
  std::string text = fmt::format("head_dim={}{}", head_dim, causal ? " causal" : "");
  for (const auto& [name, formula] :
       {std::pair("query", &query), {"key", &key}, {"value", &value}, {"score", &score}}) {
    if (!formula->is_copy()) text += fmt::format("; {} {}", name, formula->text());
  }
  return text;
}

void SelfAttention::evaluate(Evaluation& values) const {
  const auto rows_of = [&](const Formula& formula) {
    return values.rows_of(formula.width, [&](int token) { return formula.evaluate(values, token); });
  };
  const Matrix queries = rows_of(query);
  const Matrix all_keys = rows_of(key);
  const Matrix all_values = rows_of(value);
  const int length = sequence_length(values.rows());
  const auto changed = [&](float plain, int64_t head, int token, int other) {
    std::array<float, Formula::kMostOperands> variables{};
    for (std::size_t index = 0; index < score.operands.size(); ++index) {
      const Formula::Operand& one = score.operands[index];
      variables.at(index) = !one.view ? plain
                                      : values.at(one.view, one.is_of_key ? other : token,
                                                  score.index(index, head, token % length, other % length));
    }
    return score.expression.evaluate(variables);
  };
  values.set_rows(output, [&](int token) {
    const int first = token / length * length;
    const int seen = causal ? token - first + 1 : length;
    std::vector<float> row(output.width);
    for (int64_t column = 0; column < query.width; column += head_dim) {
      const int64_t shared = column / (query.width / key.width) / head_dim * head_dim;
      Eigen::RowVectorXf weights =
          queries.row(token).segment(column, head_dim) * all_keys.block(first, shared, seen, head_dim).transpose();
      for (int other = 0; other < seen; ++other) {
        weights[other] =
            changed(weights[other] / std::sqrt(static_cast<float>(head_dim)), column / head_dim, token, first + other);
      }
      const float largest = weights.maxCoeff<Eigen::PropagateNaN>();
      if (std::isinf(largest) && largest < 0) continue;
      for (float& weight : weights) weight = std::exp(weight - largest);
      Eigen::RowVectorXf::Map(&row[column], head_dim) =
          weights * all_values.block(first, shared, seen, head_dim) / weights.sum();
    }
    return row;
  });
}

TaskGrid SelfAttention::tile(const TileContext& context) const {
  const int batch = context.target.batch;
  const int64_t heads = query.width / head_dim;
  std::vector<std::string> choices = {"16"};
  std::string usual = "16";
  for (int64_t more = 32; more <= 16 * kConsumerWarps && more < 2 * batch; more *= 2) {
    choices.push_back(std::to_string(more));
    if (heads * ceil_div(batch, more / 2) > context.target.workers) usual = choices.back();
  }
  const int64_t queries =
      std::stoll(context.knobs.choose(context.role + ".tokens", choices, usual, "tokens of a task"));
  const int64_t keys = std::min<int64_t>(round_up(batch, 16), head_dim > 128 ? 32 : 64);

  const int64_t staged_bytes = 4 * keys * std::ssize(score.operands);
  TaskGrid grid = {
      .shape = {heads, Extent(kTokens, queries)},
      .accesses = {{AccessMode::kWrite, output.tensor, {Span::along(1, queries), Span::along(0, head_dim, output)}}},
      .tile = {kName,
               {{"kHeadDim", head_dim},
                {"kGroup", query.width / key.width},
                {"kQueries", queries},
                {"kKeys", keys},
                {"kCausal", causal},
                {"kCopiesQuery", query.is_copy()},
                {"kCopiesKey", key.is_copy()},
                {"kCopiesValue", value.is_copy()},
                {"kChangesScores", !score.is_copy()}},
               (queries + 2 * keys) * (2 * head_dim + 16) + 4 * kConsumerWarps + staged_bytes},
      .operands = {output},
      .turns = ceil_div(batch, causal ? 2 * keys : keys),
      .varies = causal && batch > queries};
  const Span shared = key.width == query.width ? Span::along(0, head_dim) : Span::all();
  query.add_to(grid, context, "Query", Span::along(1, queries), Span::along(0, head_dim));
  key.add_to(grid, context, "Key", Span::all(), shared);
  value.add_to(grid, context, "Value", Span::all(), shared);
  score.add_to(grid, context, "Score", Span::all(), Span::all());
  return grid;
}

}  // namespace megaloom
