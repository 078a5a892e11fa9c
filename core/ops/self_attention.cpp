#include "core/ops/self_attention.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"

namespace megaloom {

std::string SelfAttention::attributes() const {
  return fmt::format("head_dim={}{}", head_dim, causal ? " causal" : "");
}

void SelfAttention::evaluate(Evaluation& values) const {
  const Matrix queries = values.get(query);
  const Matrix all_keys = values.get(key);
  const Matrix all_values = values.get(value);
  const int length = sequence_length(values.rows());
  values.set_rows(output, [&](int token) {
    const int first = token / length * length;
    const int seen = causal ? token - first + 1 : length;
    std::vector<float> row(output.width);
    for (int64_t column = 0; column < query.width; column += head_dim) {
      const int64_t shared = column / (query.width / key.width) / head_dim * head_dim;
      Eigen::RowVectorXf weights =
          queries.row(token).segment(column, head_dim) * all_keys.block(first, shared, seen, head_dim).transpose();
      weights = ((weights.array() - weights.maxCoeff()) / std::sqrt(static_cast<float>(head_dim))).exp();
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

  const auto own = [&](const View& view) { return Region{Span::along(1, queries), Span::along(0, head_dim, view)}; };
  const auto seen = [&](const View& view) {
    return Region{Span::all(), key.width == query.width ? Span::along(0, head_dim, view) : Span::of(view)};
  };
  return {.shape = {heads, Extent(kTokens, queries)},
          .accesses = {{AccessMode::kRead, query.tensor, own(query)},
                       {AccessMode::kRead, key.tensor, seen(key)},
                       {AccessMode::kRead, value.tensor, seen(value)},
                       {AccessMode::kWrite, output.tensor, own(output)}},
          .tile = {kName,
                   {{"kHeadDim", head_dim},
                    {"kGroup", query.width / key.width},
                    {"kQueries", queries},
                    {"kKeys", keys},
                    {"kCausal", causal}},
                   (queries + 2 * keys) * (2 * head_dim + 16) + 4 * kConsumerWarps},
          .operands = {output, query, key, value},
          .turns = ceil_div(batch, causal ? 2 * keys : keys),
          .varies = causal && batch > queries};
}

}  // namespace megaloom
