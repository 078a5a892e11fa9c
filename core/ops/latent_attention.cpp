#include "core/ops/latent_attention.h"

#include <numeric>

#include "core/reference/evaluation.h"
#include "core/support/error.h"
#include "core/support/parallel.h"

namespace megaloom {
namespace {

using Stage = LatentAttention::Stage;

void rotate_pairs(Eigen::Ref<Eigen::RowVectorXf> row, const Matrix& frequencies, int position, float scale) {
  for (int64_t i = 0; i < frequencies.size(); ++i) {
    const float angle = frequencies(0, i) * static_cast<float>(position);
    const float even = row[2 * i];
    const float odd = row[2 * i + 1];
    row[2 * i] = (even * std::cos(angle) - odd * std::sin(angle)) * scale;
    row[2 * i + 1] = (odd * std::cos(angle) + even * std::sin(angle)) * scale;
  }
}

int64_t most_splits(const LatentAttention& op, const TileContext& context) {
  return context.tensors[op.parts.tensor].shape[1].size / op.heads();
}

/// Of the tokens that the two matmuls take at a time.
int64_t round_tokens(const Target& target) {
  return std::min<int64_t>(std::bit_ceil(static_cast<unsigned>(target.batch)), kFragment);
}

/// A matmul's task keeps its weights in registers, for as many tokens as leave no SM idle.
int64_t task_tokens(const Target& target, int64_t weight_parts) {
  return round_up(ceil_div(target.batch, std::max<int64_t>(target.workers / weight_parts, 1)), kFragment);
}

Tile latent_tile(const char* name, const LatentAttention& op, const TileContext& context) {
  return {name,
          {{"kHeads", op.heads()},
           {"kRank", op.rank()},
           {"kHeadDim", op.latent.width},
           {"kPlainDim", op.plain_dim},
           {"kValueDim", op.value_dim},
           {"kSplits", most_splits(op, context)},
           {"kTokens", round_tokens(context.target)},
           {"kEpsilon", op.norm.epsilon},
           {"kAddsOne", op.norm.adds_one},
           {"kRopeScale", op.rotation.scale},
           {"kWindow", int64_t{0}},
           {"kFp8Cache", false},
           {"kKvPageTokens", context.kv_page_tokens}}};
}

// A task's part of the weight is not affine in its place. It is only counted, so these regions just have its size.

TaskGrid absorb_grid(const LatentAttention& op, const TileContext& context) {
  const abi::WeightFormat& format = context.tensors[op.weight.tensor].format;
  const int64_t slabs = op.rank() / abi::kSlabColumns;
  const int64_t tokens = task_tokens(context.target, op.heads() * slabs);
  const int64_t blocks = ceil_div(context.target.batch, tokens);
  Tile tile = latent_tile("latent_absorb", op, context).with_format(format);
  tile.page_bytes = format.strip_bytes(abi::kSlabColumns);
  return {
      .shape = {op.heads() * slabs, blocks},
      .accesses = {{AccessMode::kStream, op.weight.tensor, {Span::along(0, op.plain_dim / slabs), Span::all()}},
                   {AccessMode::kRead, op.query.tensor, {Span::along(1, tokens), Span::of(op.query)}},
                   {AccessMode::kWrite, op.output.tensor, {Span::along(1, tokens), Span::along(0, abi::kSlabColumns)}}},
      .tile = tile,
      .operands = {op.output, op.query, op.weight},
      .arguments = {tokens},
      .turns = tokens / kFragment,
      .stream_sharers = blocks};
}

TaskGrid append_grid(const LatentAttention& op, const TileContext& context) {
  Tile tile = latent_tile("latent_append", op, context);
  tile.scratch_bytes = 4 * kConsumerWarps;
  return {.shape = {Extent(kTokens)},
          .accesses = {{AccessMode::kRead, op.positions.tensor, {Span::along(0)}},
                       {AccessMode::kRead, op.sequences.tensor, {Span::along(0)}},
                       {AccessMode::kRead, op.norm.gain.tensor, {Span::all()}},
                       {AccessMode::kRead, op.rotation.frequencies.tensor, {Span::all()}},
                       {AccessMode::kRead, op.latent.tensor, {Span::along(0), Span::of(op.latent)}},
                       {AccessMode::kAppend, op.cache.tensor, {Span::along(0), {}, {}, {}}},
                       {AccessMode::kWrite, op.output.tensor, {Span::along(0), Span::all()}}},
          .tile = tile,
          .operands = {op.output, op.latent, op.cache, op.norm.gain, op.rotation.frequencies},
          .strided = op.cache};
}

// The tasks take turns at the tokens' splits, which follow the real lengths. So each may read everything.
TaskGrid attend_grid(const LatentAttention& op, const TileContext& context) {
  const Target& target = context.target;
  const int64_t most = most_splits(op, context);
  const int64_t tasks = std::min<int64_t>(target.workers, target.batch * most);
  const int64_t splits = std::min(ceil_div(target.context, op.split_keys), most);
  const int64_t busy = std::min(tasks, target.batch * splits);
  TaskGrid grid = {.shape = {tasks},
                   .accesses = {{AccessMode::kRead, op.query.tensor, {Span::all(), Span::of(op.query)}},
                                {AccessMode::kScatter, op.output.tensor, Region(3)}},
                   .tile = latent_tile(LatentAttention::kName, op, context),
                   .operands = {op.output, op.absorbed, op.query, op.rows, op.cache, op.rotation.frequencies},
                   .strided = op.cache,
                   .arguments = {tasks, op.split_keys},
                   // Several tasks read each part, so none could poison it again, and to sweep them would crowd L2.
                   .writes_words = false,
                   .turns = ceil_div(target.batch * splits, tasks) * ceil_div(target.context, splits * 2 * kFragment),
                   .varies = true};
  grid.tile.constants.insert(
      grid.tile.constants.end(),
      {{"kScale", op.scale}, {"kAwaitsCache", op.awaits_cache}, {"kHasPrompts", target.has_prompts()}});
  grid.tile.scratch_bytes = round_up(op.heads(), 8) * (kConsumerWarps * 144 + 88 + 2 * op.rotated());
  grid.tile.page_bytes = 2 * kFragment * op.latent.width;
  for (const View& whole :
       {op.positions, op.sequences, op.rotation.frequencies, op.absorbed, op.awaits_cache ? op.cache : op.rows})
    grid.accesses.push_back({AccessMode::kRead, whole.tensor, Region(context.tensors[whole.tensor].shape.size())});
  if (op.awaits_cache) {
    grid.late_stream_bytes = int64_t{2} * target.sequence_count() * target.context * op.latent.width / tasks;
  } else {
    grid.accesses.push_back(
        {AccessMode::kStream, op.cache.tensor, {{}, {}, Span::along(0, ceil_div(target.context, busy)), {}}});
    grid.stream_sharers = ceil_div(target.batch, target.sequence_count());
  }
  return grid;
}

TaskGrid expand_grid(const LatentAttention& op, const TileContext& context) {
  const abi::WeightFormat& format = context.tensors[op.weight.tensor].format;
  // Every part of a head merges all its splits, so more tasks pay only while there is little to merge.
  const bool has_spare_workers = op.heads() * op.value_dim <= 2 * kFragment * context.target.workers;
  const int64_t rows =
      std::gcd(op.value_dim, (context.target.batch <= kFragment && has_spare_workers ? 2 : 4) * kFragment);
  const int64_t weight_parts = op.heads() * op.value_dim / rows;
  const int64_t tokens = task_tokens(context.target, weight_parts);
  const int64_t blocks = ceil_div(context.target.batch, tokens);
  Tile tile = latent_tile("latent_expand", op, context).with_format(format);
  tile.constants.emplace_back("kRows", rows);
  tile.scratch_bytes = round_tokens(context.target) * (2 * op.rank() + 16 + 4 * kConsumerWarps * (rows + 8));
  tile.page_bytes = format.strip_bytes(static_cast<int>(op.rank()));
  return {.shape = {weight_parts, blocks},
          .accesses = {{AccessMode::kStream, op.weight.tensor, {Span::along(0, rows), Span::all()}},
                       {AccessMode::kRead, op.positions.tensor, {Span::along(1, tokens)}},
                       {AccessMode::kRead, op.sequences.tensor, {Span::along(1, tokens)}},
                       {AccessMode::kRead, op.parts.tensor, Region(3)},
                       {AccessMode::kWrite, op.output.tensor, {Span::along(1, tokens), Span::along(0, rows)}}},
          .tile = tile,
          .operands = {op.output, op.parts, op.weight},
          .arguments = {tokens, op.split_keys},
          .polls = false,
          .turns = tokens / kFragment,
          .stream_sharers = blocks};
}

}  // namespace

std::vector<View*> LatentAttention::inputs() {
  switch (stage) {
    case Stage::kAbsorb: return {&query, &weight};
    case Stage::kAppend: return {&latent, &norm.gain, &rotation.frequencies, &positions, &sequences, &cache};
    case Stage::kAttend: return {&absorbed, &query, &rows, &rotation.frequencies, &positions, &sequences, &cache};
    case Stage::kExpand: return {&parts, &weight, &positions, &sequences};
    case Stage::kWhole: break;
  }
  return {&query, &latent, &weight, &norm.gain, &rotation.frequencies, &positions, &sequences, &cache};
}

std::string LatentAttention::attributes() const {
  constexpr std::array kStages = {"", "absorb ", "append ", "attend ", "expand "};
  return fmt::format("{}heads={} rank={}", kStages.at(static_cast<std::size_t>(stage)), heads(), rank());
}

void LatentAttention::evaluate(Evaluation& values) const {
  const Matrix frequencies = values.get(rotation.frequencies);
  const Matrix gain = values.get(norm.gain).array() + (norm.adds_one ? 1.0F : 0.0F);
  for (int token = 0; token < values.tokens(); ++token) {
    Eigen::RowVectorXf row = values.row(latent, token);
    auto own = row.head(rank());
    own = own.cwiseProduct(gain) / std::sqrt(own.array().square().mean() + norm.epsilon);
    rotate_pairs(row.tail(rotated()), frequencies, values.rows()[token].position, rotation.scale);
    values.append(cache, token, row);
  }
  const Matrix queries = values.get(query);
  Matrix result(values.tokens(), output.width);
  parallel_for(heads(), [&](int64_t head) {
    const Matrix up = values.weight_rows(weight, head * (plain_dim + value_dim), plain_dim + value_dim);
    for (int token = 0; token < values.tokens(); ++token) {
      const auto own = queries.row(token).segment(head * (plain_dim + rotated()), plain_dim + rotated());
      Eigen::RowVectorXf wide(latent.width);
      wide << own.head(plain_dim) * up.topRows(plain_dim), own.tail(rotated());
      rotate_pairs(wide.tail(rotated()), frequencies, values.rows()[token].position, rotation.scale);
      const auto past = values.past(cache, token);
      Eigen::RowVectorXf weights = wide * past.transpose();
      weights = ((weights.array() - weights.maxCoeff()) * scale).exp();
      result.row(token).segment(head * value_dim, value_dim) =
          weights * past.leftCols(rank()) * up.bottomRows(value_dim).transpose() / weights.sum();
    }
  });
  values.set(output, std::move(result));
}

TaskGrid LatentAttention::tile(const TileContext& context) const {
  switch (stage) {
    case Stage::kAbsorb: return absorb_grid(*this, context);
    case Stage::kAppend: return append_grid(*this, context);
    case Stage::kAttend: return attend_grid(*this, context);
    case Stage::kExpand: return expand_grid(*this, context);
    case Stage::kWhole: break;
  }
  throw Bug("{} must be split before it is tiled", kName);
}

}  // namespace megaloom
