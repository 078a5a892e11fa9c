#include "core/ops/linear.h"

#include "core/ops/group.h"
#include "core/reference/evaluation.h"
#include "core/support/error.h"
#include "core/support/parallel.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

Tile make_tile(const Linear& linear, const TileContext& context) {
  const int64_t rows = std::min<int64_t>(context.target.batch, linear.grouping ? kMmaTokens : kMaxNarrowBatch);
  const int64_t tokens = rows > kMmaTokens ? round_up(rows, kMmaTokens) : std::bit_ceil(static_cast<unsigned>(rows));
  const abi::WeightFormat& format = context.tensors[linear.weight.tensor].format;
  const int64_t inputs = linear.input.width / linear.splits;
  // If there are more panels, many tokens' next one must fit beside this one.
  const int64_t held = Linear::held_columns(tokens);
  const int64_t most_columns = inputs > held && tokens > 2 ? held / 2 : held;
  // Short rows are spread over as many warps as can each have a slab.
  const int64_t page_columns =
      std::min({context.page_columns(format), most_columns, round_up(inputs, abi::kSlabColumns * kConsumerWarps)});
  const int64_t pages = ceil_div(inputs, page_columns);
  const int64_t panels = ceil_div(pages, most_columns / page_columns);
  const int64_t panel = ceil_div(pages, panels) * page_columns;
  // Strips between two meetings of the warps. More take shared memory from the ring, which pays only where the warps,
  // and not memory, are the limit.
  int64_t group = tokens <= 2 || (linear.gated && format.bits() == 4) ? 8 : 4;
  if (tokens > kMmaTokens) group = 32 / tokens;
  const int64_t staged_pieces =
      std::min<int64_t>(ceil_div(tokens * panel, 256 * kConsumerWarps), tokens > kMmaTokens ? 2 : 4);
  const int64_t staged_bytes = 512 * kConsumerWarps * staged_pieces;
  const int64_t sum_bytes = (group * kFragment + 1) * kConsumerWarps * tokens * 4;
  return Tile{Linear::kName,
              {{"kTokens", tokens},
               {"kInputs", inputs},
               {"kSplits", linear.splits},
               {"kPicksFrom", linear.picks ? linear.groups : 0},
               {"kSlots", linear.picks.width},
               {"kStagedPieces", staged_pieces},
               {"kOutputs", linear.output.width},
               {"kPageColumns", page_columns},
               {"kPanel", panel},
               {"kGroup", group},
               {"kNorm", static_cast<bool>(linear.norm)},
               {"kEpsilon", linear.norm.epsilon},
               {"kAddsOne", linear.norm.adds_one},
               {"kBias", static_cast<bool>(linear.bias)},
               {"kGated", linear.gated},
               {"kResidual", static_cast<bool>(linear.residual)},
               {"kGrouped", static_cast<bool>(linear.grouping)},
               {"kPerSlot", context.tensors[linear.input.tensor].shape.size() > 2},
               {"kFloatOutput", context.is_float(linear.output)}},
              staged_bytes + sum_bytes,
              linear.activation.source(),
              "",
              format.strip_bytes(static_cast<int>(page_columns))}
      .with_format(format);
}

}  // namespace

int64_t Linear::held_columns(int64_t tokens) {
  return 65536 / std::max<int64_t>(std::bit_ceil(static_cast<unsigned>(tokens)), 16);
}

std::string Linear::attributes() const {
  std::vector<std::string> fused;
  if (splits > 1) fused.push_back(fmt::format("splits={}", splits));
  if (picks) fused.emplace_back("picked");
  if (norm) fused.push_back(fmt::format("norm(epsilon={})", norm.epsilon));
  if (bias) fused.emplace_back("bias");
  if (!activation.is_identity()) fused.push_back(activation.text());
  if (gated) fused.emplace_back("gated");
  if (residual) fused.emplace_back("residual");
  return join(fused, " ");
}

void Linear::evaluate(Evaluation& values) const {
  if (!is_plain()) throw Bug("the reference runs graphs before fusion");
  constexpr int64_t kBlockRows = 256;  // the weights never exist whole in float32
  const Matrix activations = values.get(input);
  Matrix result(activations.rows(), output.width);
  parallel_for(ceil_div(output.width, kBlockRows), [&](int64_t block) {
    const int64_t row = block * kBlockRows;
    const int64_t count = std::min(kBlockRows, output.width - row);
    result.middleCols(row, count) = activations * values.weight_rows(weight, row, count).transpose();
  });
  values.set(output, std::move(result));
}

TaskGrid Linear::tile(const TileContext& context) const {
  // A group's second matmul waits for the last task of its first, so those should be short.
  const TaskSize size = {.waves = gated && context.target.batch > 4 ? 12 : 4};
  TaskGrid grid = grouping ? grouped_product(context, grouping, output, input, weight, size)
                           : (picks ? picked_grid(context) : dense_grid(context));
  if (norm) grid.accesses.push_back({AccessMode::kRead, norm.gain.tensor, {Span::all()}});
  if (bias && (grouping || picks)) grid.accesses.push_back({AccessMode::kRead, bias.tensor, {Span::all()}});
  grid.tile = make_tile(*this, context);
  grid.operands = {output, input, weight, norm.gain, bias, residual};
  if (picks) grid.operands.insert(grid.operands.end(), {picks, upcoming});
  return grid;
}

TaskGrid Linear::dense_grid(const TileContext& context) const {
  const int64_t strips = ceil_div(context.tensors[weight.tensor].shape[0].size, kFragment);
  const int waves = context.knobs.number(context.role + ".waves", {1, 16, {1, 2}}, 1, "tasks per SM, at most");
  const int64_t task_strips = ceil_div(strips, std::max<int64_t>(int64_t{context.target.workers} * waves / splits, 1));
  const int64_t task_rows = task_strips * kFragment;
  const int64_t task_outputs = gated ? task_rows / 2 : task_rows;

  std::vector<Extent> shape = {ceil_div(strips, task_strips)};
  Region written = {Span::all(), Span::along(0, task_outputs, output)};
  std::vector<Access> accesses = {{AccessMode::kStream, weight.tensor, {Span::along(0, task_rows), Span::all()}},
                                  {AccessMode::kRead, input.tensor, {Span::all(), Span::of(input)}}};
  if (splits > 1) {
    shape.emplace_back(splits);
    written.insert(written.begin() + 1, Span::along(1));
    accesses[0].region[1] = Span::along(1, input.width / splits);
    accesses[1].region[1] = Span::along(1, input.width / splits, input);
  }
  accesses.push_back({AccessMode::kWrite, output.tensor, written});
  if (bias) accesses.push_back({AccessMode::kRead, bias.tensor, {Span::along(0, task_rows)}});
  if (residual) {
    accesses.push_back({AccessMode::kRead, residual.tensor, {Span::all(), Span::along(0, task_outputs, residual)}});
  }
  return {.shape = shape, .accesses = accesses, .arguments = {task_strips}};
}

TaskGrid Linear::picked_grid(const TileContext& context) const {
  const int64_t rows = context.tensors[weight.tensor].shape[0].size / groups;
  const int64_t task_strips = strips_of_a_group(context, rows, picks.width, {});
  const int64_t task_rows = task_strips * kFragment;
  const int64_t parts = ceil_div(rows, task_rows);
  const bool per_slot = context.tensors[input.tensor].shape.size() > 2;
  int64_t prefetched = 0;
  if (upcoming) {
    const int64_t most =
        int64_t{1024} *
        context.knobs.number(context.role + ".prefetch_kb", {0, 256, {0, 40, 80}}, 80,
                             "of the next dense matmul's weights, that a task brings into L2 while it waits");
    prefetched = std::min(most, context.tensors[upcoming.tensor].packed_bytes() / (picks.width * parts)) / 128 * 128;
  }
  return {
      .shape = {picks.width, parts},
      .accesses = {{AccessMode::kStream, weight.tensor, {{1, 0, task_rows, rows}, Span::all()}},
                   {AccessMode::kRead, picks.tensor, {Span::all(), Span::along(0)}},
                   {AccessMode::kRead, input.tensor,
                    per_slot ? Region{Span::all(), Span::along(0), Span::all()} : Region{Span::all(), Span::of(input)}},
                   {AccessMode::kWrite,
                    output.tensor,
                    {Span::all(), Span::along(0), Span::along(1, gated ? task_rows / 2 : task_rows, output)}}},
      .arguments = {task_strips, prefetched},
      .steers = true,
      .varies = true};
}

}  // namespace megaloom
