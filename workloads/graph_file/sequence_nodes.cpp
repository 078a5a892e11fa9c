// The operators that know of a token's sequence.

#include <cmath>

#include "core/support/error.h"
#include "workloads/graph_file/limits.h"
#include "workloads/graph_file/operations.h"

namespace megaloom::graph_file {
namespace {

/// The operands of the scores' expression, which follow the queries, keys and values.
Formula score_formula(const Call& call, int64_t heads) {
  const auto& [builder, node, in, locate] = call;
  const std::span masks = std::span(in).subspan(3);
  const std::vector<JsonField> ways = list_of(node["reads"]);
  if (node["reads"] && ways.size() != masks.size())
    node["reads"].refuse(fmt::format("must have a word for each of the {} inputs after the values", masks.size()));
  const int64_t longest = builder.token_axes().back().size;
  std::vector<Formula::Operand> operands = {{}};
  Expression sum;
  for (Value mask : masks) {
    const std::string way = ways.empty() ? "key" : one_of(ways[operands.size() - 1], {"key", "query", "pair"});
    int64_t per_key = 0;
    if (way == "pair") {
      if (mask.rank() < 1 || mask.shape.back() < longest)
        throw InputError("{} must end with an axis for {} keys", builder.describe(mask), longest);
      per_key = mask.strides.back();
      mask = mask.sliced(mask.rank() - 1, 0, 1, 1);
    }
    if (mask.size() != 1 && mask.size() != heads)
      throw InputError("{} must have one value, or one for each of the {} heads", builder.describe(mask), heads);
    if (way == "key" && mask.per_position != 0) per_key = std::exchange(mask.per_position, 0);
    if (way == "key" && per_key != 0 && mask.view) throw InputError("{} must be a pair", builder.describe(mask));
    Formula::Operand& operand =
        operands.emplace_back(builder.operand(mask, mask.size() == 1 ? Shape{heads} : mask.shape));
    operand.per_key = per_key;
    operand.is_of_key = way == "key" && per_key == 0;
    if (per_key != 0) operand.positions = longest;
    sum = Expression::call("add", {sum, Expression::variable(static_cast<int>(operands.size()) - 1)});
  }
  const Expression expression = node["score"] ? expression_of(node["score"], letters(operands.size())) : sum;
  if (!expression.uses(0)) node["score"].refuse("must use the score, a");
  return Formula::of(expression, operands, heads);
}

}  // namespace

Value lower_attention(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  for (const Value& one : std::span(in).first(3)) {
    if (one.rank() != 2 || !one.per_token || one.shape[1] != in[0].shape[1])
      throw InputError("{} must be [tokens, heads, head size], with the same head size as the others",
                       builder.describe(one));
  }
  const int64_t head_dim = in[0].shape[1];
  const float factor =
      node["scale"] ? static_cast<float>(node["scale"].positive()) * std::sqrt(static_cast<float>(head_dim)) : 1;
  if (!std::isfinite(factor)) node["scale"].refuse("is too large");
  const View query =
      std::abs(factor - 1) < 1e-5F
          ? builder.dense(in[0])
          : builder.apply(Expression::call("mul", {{}, Expression::constant(factor)}), {in[0]}, "_scale").view;
  const View key = builder.dense(in[1]);
  const View value = builder.dense(in[2]);
  const bool causal = !node["causal"] || node["causal"].boolean();
  return builder.result(builder.rows().self_attention(builder.role(), query, key, value, head_dim, causal,
                                                      score_formula(call, in[0].shape[0])),
                        in[0].shape);
}

Value lower_pool(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  const std::vector<std::string> kinds(Pooling::kKinds.begin(), Pooling::kKinds.end());
  const auto kind = static_cast<Pooling::Kind>(std::ranges::find(kinds, one_of(node["kind"], kinds)) - kinds.begin());
  if (node["index"] && kind != Pooling::Kind::kToken) node["index"].refuse("is only for the kind \"token\"");
  const int64_t longest = builder.token_axes().back().size;
  const int64_t index = kind == Pooling::Kind::kToken ? node["index"].integer(-longest, longest - 1) : 0;
  return builder.result(builder.rows().pool(builder.role(), builder.formula({}, in, in[0].shape), kind, index),
                        in[0].shape);
}

Value lower_at_position(const Call& call) {
  Value table = call.in[0];
  const int64_t longest = call.builder.token_axes().back().size;
  if (table.rank() < 1 || table.shape.front() < longest || table.per_position != 0)
    throw InputError("{} must begin with an axis for {} positions", call.builder.describe(table), longest);
  table.per_position = longest > 1 ? table.strides.front() : 0;
  table.per_token = true;
  table.shape.erase(table.shape.begin());
  table.strides.erase(table.strides.begin());
  return table;
}

Value lower_position(const Call& call) {
  const auto& [builder, node, in, locate] = call;
  const Formula one = {Expression::constant(1), {}, 1};
  const View count = builder.rows().pool(builder.role() + "_count", one, Pooling::Kind::kCumsum);
  const Value counted = builder.widened(builder.result(count, {}));
  return builder.widened(builder.apply(Expression::call("sub", {{}, Expression::constant(1)}), {counted}));
}

}  // namespace megaloom::graph_file
