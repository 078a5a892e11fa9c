#include "core/ops/attention.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {
namespace {

Tile make_tile(const Attention& attention) {
  const int64_t head_dim = attention.head_dim();
  const int64_t group = attention.heads() / attention.kv_heads();
  const int64_t head_bytes = (group + 2) * 2 * head_dim;
  const int64_t sum_bytes = kConsumerWarps * group * (head_dim + 4) * 4;
  return {Attention::kName,
          {{"kHeadDim", head_dim},
           {"kKvHeads", attention.kv_heads()},
           {"kGroup", group},
           {"kWindow", attention.window},
           {"kKvPageTokens", kKvPageTokens},
           {"kNorm", static_cast<bool>(attention.query_norm)},
           {"kEpsilon", attention.query_norm.epsilon},
           {"kRope", static_cast<bool>(attention.rotation)},
           {"kRopeScale", attention.rotation.scale},
           {"kSplit", attention.splits > 1}},
          head_bytes + sum_bytes};
}

}  // namespace

std::string Attention::attributes() const {
  std::string text = fmt::format("heads={} kv_heads={}", heads(), kv_heads());
  if (window != 0) text += fmt::format(" window={}", window);
  if (query_norm) text += fmt::format(" norm(epsilon={})", query_norm.epsilon);
  if (rotation) text += fmt::format(" rope(scale={})", rotation.scale);
  if (splits > 1) text += fmt::format(" splits={}", splits);
  return text;
}

void Attention::evaluate(Evaluation& values) const {
  if (query_norm || rotation || splits > 1) throw Bug("the reference runs graphs before fusion");
  const int64_t dim = head_dim();
  const Matrix queries = values.get(query);
  const Matrix new_keys = values.get(key);
  const Matrix new_values = values.get(value);
  Matrix result(values.tokens(), output.width);
  for (int token = 0; token < values.tokens(); ++token) {
    const int position = values.integers(positions)[token];
    const int64_t seen = visible(position + 1);
    const auto all_keys = values.append(key_cache, token, position, new_keys.row(token));
    const auto all_values = values.append(value_cache, token, position, new_values.row(token));
    for (int64_t head = 0; head < heads(); ++head) {
      const int64_t column = head / (heads() / kv_heads()) * dim;
      const auto head_keys = all_keys.bottomRows(seen).middleCols(column, dim);
      const auto head_values = all_values.bottomRows(seen).middleCols(column, dim);
      Matrix weights = queries.block(token, head * dim, 1, dim).lazyProduct(head_keys.transpose());
      weights = ((weights.array() - weights.maxCoeff()) / std::sqrt(static_cast<float>(dim))).exp();
      result.block(token, head * dim, 1, dim) = weights.lazyProduct(head_values) / weights.sum();
    }
  }
  values.set(output, std::move(result));
}

TaskGrid Attention::tile(const TileContext& context) const {
  const int64_t dim = head_dim();
  const int64_t group = heads() / kv_heads();
  const int64_t seen = visible(context.target.context);
  // The tile divides each sequence's real length; this is the division at the planned one.
  const Region history = {Span::along(0), Span::along(1), {2, 0, round_up(ceil_div(seen, splits), 16), seen}, {}};
  // Empty past the first split, which alone appends.
  const Region new_row = {Span::along(0), Span::along(1), Span::all(), Span::along(2, dim)};
  const Region partial_sums = {Span::along(0), Span::along(1, group), Span::along(2), Span::all()};

  std::vector<Access> accesses = {{AccessMode::kStream, key_cache.tensor, history},
                                  {AccessMode::kStream, value_cache.tensor, history},
                                  {AccessMode::kAppend, key_cache.tensor, new_row},
                                  {AccessMode::kAppend, value_cache.tensor, new_row},
                                  {AccessMode::kRead, positions.tensor, {Span::along(0)}},
                                  block_access(AccessMode::kRead, query, group * dim),
                                  block_access(AccessMode::kRead, key, dim),
                                  block_access(AccessMode::kRead, value, dim),
                                  splits > 1 ? Access{AccessMode::kWrite, output.tensor, partial_sums}
                                             : block_access(AccessMode::kWrite, output, group * dim)};
  for (const View& vector : {query_norm.gain, key_norm.gain, rotation.frequencies}) {
    if (vector) accesses.push_back({AccessMode::kRead, vector.tensor, {Span::all()}});
  }
  return {.shape = {Extent(kTokens), kv_heads(), splits},
          .accesses = accesses,
          .tile = make_tile(*this),
          .operands = {output, query, key, value, positions, key_cache, value_cache, query_norm.gain, key_norm.gain,
                       rotation.frequencies},
          .argument = splits};
}

}  // namespace megaloom
