#include "core/ops/attention.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"
#include "core/support/parallel.h"

namespace megaloom {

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
    values.append(key_cache, token, new_keys.row(token));
    values.append(value_cache, token, new_values.row(token));
  }
  parallel_for(values.tokens(), [&](int64_t token) {
    const int64_t seen = visible(values.rows()[token].position + 1);
    const auto all_keys = values.past(key_cache, token);
    const auto all_values = values.past(value_cache, token);
    for (int64_t head = 0; head < heads(); ++head) {
      const auto head_keys = all_keys.bottomRows(seen).middleCols(head / group() * dim, dim);
      const auto head_values = all_values.bottomRows(seen).middleCols(head / group() * dim, dim);
      Eigen::RowVectorXf weights = queries.row(token).segment(head * dim, dim) * head_keys.transpose();
      weights = ((weights.array() - weights.maxCoeff()) / std::sqrt(static_cast<float>(dim))).exp();
      result.row(token).segment(head * dim, dim) = weights * head_values / weights.sum();
    }
  });
  values.set(output, std::move(result));
}

TaskGrid Attention::tile(const TileContext& context) const {
  const int64_t dim = head_dim();
  const int64_t seen = visible(context.target.context);
  // The tile divides each sequence's real length; this is the division at the planned one.
  const Region history = {Span::along(0), Span::along(1), {2, 0, round_up(ceil_div(seen, splits), 16), seen}, {}};
  // Empty past the first split, which alone appends.
  const Region new_row = {Span::along(0), Span::along(1), Span::all(), Span::along(2, dim)};
  const Region partial_sums = {Span::along(0), Span::along(1, group()), Span::along(2), Span::all()};

  std::vector<Access> accesses = prologue_accesses();
  accesses.insert(accesses.end(), {{AccessMode::kStream, key_cache.tensor, history},
                                   {AccessMode::kStream, value_cache.tensor, history},
                                   {AccessMode::kAppend, key_cache.tensor, new_row},
                                   {AccessMode::kAppend, value_cache.tensor, new_row},
                                   block_access(AccessMode::kRead, query, group() * dim),
                                   block_access(AccessMode::kRead, key, dim),
                                   block_access(AccessMode::kRead, value, dim),
                                   splits > 1 ? Access{AccessMode::kWrite, output.tensor, partial_sums}
                                              : block_access(AccessMode::kWrite, output, group() * dim)});
  const int64_t scratch_bytes = (group() + 2) * 2 * dim + kConsumerWarps * group() * (dim + 2) * 4;
  return {.shape = {Extent(kTokens), kv_heads(), splits},
          .accesses = accesses,
          .tile = {kName, constants(context), scratch_bytes},
          .operands = operands(output),
          .arguments = {splits},
          .varies = true};
}

std::vector<Tile::Constant> Attention::constants(const TileContext& context) const {
  return {{"kHeadDim", head_dim()},
          {"kKvHeads", kv_heads()},
          {"kGroup", group()},
          {"kWindow", window},
          {"kKvPageTokens", context.kv_page_tokens},
          {"kNorm", static_cast<bool>(query_norm)},
          {"kEpsilon", query_norm.epsilon},
          {"kRope", static_cast<bool>(rotation)},
          {"kRopeScale", rotation.scale},
          {"kSplit", splits > 1}};
}

std::vector<View> Attention::operands(const View& result) const {
  return {result,
          query,
          key,
          value,
          positions,
          sequences,
          key_cache,
          value_cache,
          query_norm.gain,
          key_norm.gain,
          rotation.frequencies};
}

std::vector<Access> Attention::prologue_accesses() const {
  std::vector<Access> accesses = {{AccessMode::kRead, positions.tensor, {Span::along(0)}},
                                  {AccessMode::kRead, sequences.tensor, {Span::along(0)}}};
  for (const View& vector : {query_norm.gain, key_norm.gain, rotation.frequencies}) {
    if (vector) accesses.push_back({AccessMode::kRead, vector.tensor, {Span::all()}});
  }
  return accesses;
}

}  // namespace megaloom
