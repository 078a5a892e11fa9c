#include "core/ops/attention.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"
#include "core/support/parallel.h"

namespace megaloom {

std::string Attention::attributes() const {
  std::string text = fmt::format("heads={} kv_heads={}", heads(), kv_heads());
  if (window != 0) text += fmt::format(" window={}", window);
  if (options.scale != 0) text += fmt::format(" scale={}", options.scale);
  if (options.growth != 0) text += fmt::format(" growth={}/{}", options.growth, options.growth_period);
  if (options.value_epsilon != 0) text += fmt::format(" value_norm(epsilon={})", options.value_epsilon);
  if (options.sinks) text += " sinks";
  if (gate) text += " gated";
  if (query_norm) text += fmt::format(" norm(epsilon={})", query_norm.epsilon);
  if (rotation) text += fmt::format(" rope(scale={})", rotation.scale);
  if (parts) text += fmt::format(" splits<={}", splits.most);
  return text;
}

void Attention::evaluate(Evaluation& values) const {
  if (query_norm || rotation || gate || parts) throw Bug("the reference runs graphs before fusion");
  const int64_t dim = head_dim();
  const Matrix queries = values.get(query);
  const float key_scale = scales ? values.weight_part(scales, 0)(0, 0) : 1;
  const float value_scale = scales ? values.weight_part(scales, 1)(0, 0) : 1;
  const auto stored = [this](float number) { return scales ? abi::E4M3::value(abi::E4M3::nearest(number)) : number; };
  const Matrix new_keys = (values.get(key) / key_scale).unaryExpr(stored);
  Matrix new_values = values.get(value);
  if (options.value_epsilon != 0) {
    Eigen::Map<Matrix> all_heads(new_values.data(), new_values.size() / dim, dim);
    for (auto head : all_heads.rowwise()) head /= std::sqrt(head.array().square().mean() + options.value_epsilon);
  }
  new_values = (new_values / value_scale).unaryExpr(stored);
  const Matrix sinks = options.sinks ? values.get(options.sinks) : Matrix::Constant(1, heads(), -INFINITY);
  Matrix result(values.tokens(), output.width);
  for (int token = 0; token < values.tokens(); ++token) {
    values.append(key_cache, token, new_keys.row(token));
    values.append(value_cache, token, new_values.row(token));
  }
  parallel_for(values.tokens(), [&](int64_t token) {
    const int64_t seen = visible(values.rows()[token].position + 1);
    const int64_t periods = values.rows()[token].position / options.growth_period;
    const float scale = (options.scale != 0 ? options.scale : 1 / std::sqrt(static_cast<float>(dim))) * key_scale *
                        (1 + options.growth * std::log1p(static_cast<float>(periods)));
    const auto all_keys = values.past(key_cache, token);
    const auto all_values = values.past(value_cache, token);
    for (int64_t head = 0; head < heads(); ++head) {
      const auto head_keys = all_keys.bottomRows(seen).middleCols(head / group() * dim, dim);
      const auto head_values = all_values.bottomRows(seen).middleCols(head / group() * dim, dim);
      Eigen::RowVectorXf weights = queries.row(token).segment(head * dim, dim) * head_keys.transpose() * scale;
      const float largest = std::max(weights.maxCoeff(), sinks(0, head));
      weights = (weights.array() - largest).exp();
      result.row(token).segment(head * dim, dim) =
          weights * head_values * value_scale / (weights.sum() + std::exp(sinks(0, head) - largest));
    }
  });
  values.set(output, std::move(result));
}

TaskGrid Attention::tile(const TileContext& context) const {
  const int64_t dim = head_dim();
  const int64_t seen = visible(context.target.context);
  // The tile goes by each sequence's real length; these regions are those at the planned one.
  const int64_t used = splits.at(seen);
  std::vector<Access> accesses = prologue_accesses();
  if (is_final() == (used == 1)) {
    const Region history = {Span::along(0), Span::along(1), {2, 0, round_up(ceil_div(seen, used), 16), seen}, {}};
    // Empty past the first split, which alone appends.
    const Region new_row = {Span::along(0), Span::along(1), Span::all(), Span::along(2, dim)};
    accesses.insert(accesses.end(), {{AccessMode::kStream, key_cache.tensor, history},
                                     {AccessMode::kStream, value_cache.tensor, history},
                                     {AccessMode::kAppend, key_cache.tensor, new_row},
                                     {AccessMode::kAppend, value_cache.tensor, new_row}});
  }
  accesses.push_back(block_access(AccessMode::kRead, query, group() * dim));
  if (gate) accesses.push_back(block_access(AccessMode::kRead, gate, group() * dim));
  // A token of a chunk also attends to those before it.
  const Target& target = context.target;
  const auto chunk =
      static_cast<int64_t>(target.has_prompts() ? std::bit_ceil(static_cast<unsigned>(target.batch)) : 1);
  for (const View& heads : {key, value}) {
    accesses.push_back(
        {AccessMode::kRead, heads.tensor, {chunk > 1 ? Span::all() : Span::along(0), Span::along(1, dim, heads)}});
  }
  if (parts) {
    accesses.push_back({is_final() ? AccessMode::kRead : AccessMode::kWrite,
                        parts.tensor,
                        {Span::along(0), Span::along(1, group()), is_final() ? Span::all() : Span::along(2), {}}});
  }
  if (is_final()) accesses.push_back(block_access(AccessMode::kWrite, output, group() * dim));

  std::vector<Tile::Constant> all_constants = constants(context);
  all_constants.insert(all_constants.end(), {{"kChunk", chunk},
                                             {"kSlices", slices(false)},
                                             {"kUnsplitKeys", splits.unsplit_keys},
                                             {"kSplitKeys", AttentionSplits::kSplitKeys}});
  const int64_t scratch_bytes =
      (group() + 2 * chunk) * 2 * dim + kConsumerWarps / slices(false) * group() * (dim + 2) * 4;
  return {.shape = {Extent(kTokens), kv_heads(), is_final() ? 1 : splits.most},
          .accesses = accesses,
          .tile = {.name = kName,
                   .constants = all_constants,
                   .scratch_bytes = scratch_bytes,
                   .page_bytes = least_page_bytes()},
          .operands = operands(is_final() ? output : View()),
          .strided = key_cache,
          .arguments = {256 * splits.most + splits.tuned, splits.tuned_keys},
          .stream_sharers = ceil_div(target.batch, target.sequence_count()),
          .varies = is_final() == (used == 1),
          .first_idle = is_final() || used > 1 ? used : 0};
}

std::vector<Tile::Constant> Attention::constants(const TileContext& context) const {
  return {{"kHeadDim", head_dim()},
          {"kKvHeads", kv_heads()},
          {"kGroup", group()},
          {"kWindow", window},
          {"kFp8Cache", static_cast<bool>(scales)},
          {"kKvPageTokens", context.kv_page_tokens},
          {"kNorm", static_cast<bool>(query_norm)},
          {"kEpsilon", query_norm.epsilon},
          {"kAddsOne", query_norm.adds_one},
          {"kValueEpsilon", options.value_epsilon},
          {"kRope", static_cast<bool>(rotation)},
          {"kRotated", rotation ? 2 * rotation.frequencies.width : head_dim()},
          {"kRopeScale", rotation.scale},
          {"kScoreFactor", options.scale != 0 ? options.scale * std::sqrt(static_cast<float>(head_dim())) : 1.0F},
          {"kGrowth", options.growth},
          {"kGrowthPeriod", options.growth_period},
          {"kSinks", static_cast<bool>(options.sinks)},
          {"kGated", static_cast<bool>(gate)}};
}

std::vector<View> Attention::operands(const View& result) const {
  return with_options(
      {result, query, key, value, key_cache, value_cache, query_norm.gain, key_norm.gain, rotation.frequencies, parts});
}

std::vector<View> Attention::with_options(std::vector<View> operands) const {
  for (const View& operand : {scales, options.sinks, gate}) {
    if (operand) operands.push_back(operand);
  }
  return operands;
}

bool Attention::has_wide_runs(const Target& target) const {
  return target.has_prompts() && !scales && !gate && head_dim() <= 128;
}

int64_t Attention::run_tokens(const Target& target) const {
  if (has_wide_runs(target)) return kConsumerWarps * (16 / group());
  return kConsumerWarps / run_slices(target.arch) * warp_tokens(target.arch);
}

int64_t Attention::run_slices(const Arch& arch) const {
  return head_dim() == 128 && !arch.trades_registers ? 2 : slices(is_roomy(arch));
}

int64_t Attention::slices(bool has_more_registers) const {
  return head_dim() == kWideHeadDim || (head_dim() == kMaxHeadDim && !has_more_registers) ? head_dim() / 128 : 1;
}

std::vector<Access> Attention::prologue_accesses() const {
  std::vector<Access> accesses = {{AccessMode::kRead, positions.tensor, {Span::along(0)}},
                                  {AccessMode::kRead, sequences.tensor, {Span::along(0)}}};
  for (const View& vector : {query_norm.gain, key_norm.gain, rotation.frequencies, scales, options.sinks}) {
    if (vector) accesses.push_back({AccessMode::kRead, vector.tensor, {Span::all()}});
  }
  return accesses;
}

}  // namespace megaloom
