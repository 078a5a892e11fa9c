#include "core/ops/wide_linear.h"

#include <fmt/core.h>

#include "core/ops/group.h"
#include "core/support/error.h"

namespace megaloom {
namespace {

/// Only the boxes that a step has tokens in are fetched.
int64_t box_rows(int64_t tokens) { return tokens == 64 ? 32 : 64; }

int usual_stages(const Target& target, int64_t tokens) {
  if (!target.arch.has_wgmma) return target.arch.is_small() && tokens > 64 ? 3 : 4;
  return tokens == 256 || (tokens == 128 && target.batch <= 128) ? 4 : 8;
}

Tile make_tile(const WideLinear& linear, const TileContext& context, int64_t tokens, int64_t task_strips) {
  // Two strips halve the inputs read from L2. They need twice the sums.
  const bool doubles = task_strips > kConsumerWarps && 2 * tokens <= WideLinear::most_tokens(context.target.arch);
  const int64_t stages =
      context.knobs.number("stages_" + std::to_string(tokens), {2, 8, {3, 4, 6}}, usual_stages(context.target, tokens),
                           "buffers for a matmul's activations in shared memory");
  const abi::WeightFormat& format = context.tensors[linear.weight.tensor].format;
  int64_t page_columns = format.padded(static_cast<int>(context.page_columns(format) / kConsumerWarps));
  const int64_t page_strips = doubles && page_columns > abi::kSlabColumns ? 2 * kConsumerWarps : kConsumerWarps;
  page_columns /= page_strips / kConsumerWarps;
  return Tile{WideLinear::kName,
              {{"kTokens", tokens},
               {"kStages", stages},
               {"kBoxRows", box_rows(tokens)},
               {"kWarpStrips", int64_t{doubles ? 2 : 1}},
               {"kPageColumns", page_columns},
               {"kPageStrips", page_strips},
               {"kInputs", linear.input.width},
               {"kOutputs", linear.output.width},
               {"kBias", static_cast<bool>(linear.bias)},
               {"kActivates", !linear.activation.is_identity()},
               {"kGated", linear.gated},
               {"kResidual", static_cast<bool>(linear.residual)},
               {"kListed", static_cast<bool>(linear.rows)},
               {"kGrouped", static_cast<bool>(linear.grouping)},
               {"kPerSlot", context.tensors[linear.input.tensor].shape.size() > 2},
               {"kFloatOutput", context.is_float(linear.output)}},
              1024 + stages * tokens * 128,
              linear.activation.source(),
              "",
              page_strips * format.strip_bytes(static_cast<int>(page_columns))}
      .with_format(format);
}

}  // namespace

int64_t WideLinear::block_tokens(const Target& target) {
  return std::clamp<int64_t>(std::bit_ceil(static_cast<unsigned>(target.batch)), 64, most_tokens(target.arch));
}

std::string WideLinear::attributes() const {
  return fmt::format("splits={}{}{}{}{}", splits, bias ? " bias" : "",
                     activation.is_identity() ? "" : " " + activation.text(), gated ? " gated" : "",
                     residual ? " residual" : "");
}

TaskGrid WideLinear::tile(const TileContext& context) const {
  for (const View& operand : {input, output}) {
    if (context.tensors[operand.tensor].row_bytes() * context.target.batch <= int64_t{1} << 32) continue;
    throw InputError("{} would pass a tensor's limit of 4 GB; take fewer tokens a step",
                     context.tensors[operand.tensor].name);
  }
  // A gated expert's tasks are the longest of a prompt, and memory idles while the last ones end.
  const TaskSize size = gated && context.target.has_prompts()
                            ? TaskSize{.unit = kConsumerWarps, .waves = 12}
                            : TaskSize{.unit = grouping.block_rows > 128 ? kConsumerWarps : 1};
  TaskGrid grid = grouping ? grouped_product(context, grouping, output, input, weight, size) : dense_grid(context);
  if (bias && grouping) grid.accesses.push_back({AccessMode::kRead, bias.tensor, {Span::all()}});
  grid.tile = make_tile(*this, context, tokens, grid.arguments[0]);
  grid.operands = {output, input, weight, bias, residual, rows};
  if (!grouping && !rows && context.target.arch.has_bulk_copy) grid.mapped = {1, box_rows(tokens)};
  grid.polls = false;
  return grid;
}

TaskGrid WideLinear::dense_grid(const TileContext& context) const {
  // Few rows are listed as a rule, so every task takes all of them.
  const int64_t blocks = rows ? 1 : ceil_div(context.target.batch, tokens);
  const Span block = rows ? Span::all() : Span::along(2, tokens);
  const int64_t strips = ceil_div(context.tensors[weight.tensor].shape[0].size, kFragment);
  // In one wave all tiles would end together, with no product left for their transfers to overlap.
  int usual_waves = context.transfer_workers > 0 ? static_cast<int>(blocks) : 1;
  // Few tokens are cheap to read twice, and two tasks of one strip a warp stream plain weights faster than one of two.
  const int64_t worker_strips = ceil_div(strips * splits * blocks, context.target.workers);
  const bool is_plain = context.tensors[weight.tensor].format.is_plain();
  if (is_plain && tokens == 64 && ceil_div(worker_strips, kConsumerWarps) == 2) usual_waves = std::max(usual_waves, 2);
  const int waves =
      context.knobs.number(context.role + ".waves", {1, 16, {1, 2}}, usual_waves, "tasks per SM, at most");
  int64_t task_strips = ceil_div(strips, std::max<int64_t>(context.target.workers * waves / (splits * blocks), 1));
  // A pass with fewer than 8 strips takes the tensor cores as long. It pays only while the weights are the limit.
  if ((tokens > 128 || context.transfer_workers > 0) && !rows) task_strips = round_up(task_strips, kConsumerWarps);
  const int64_t task_rows = task_strips * kFragment;
  const int64_t columns = round_up(ceil_div(input.width, splits), kSplitUnit);

  Region written = {block, Span::along(0, gated ? task_rows / 2 : task_rows, output)};
  if (context.tensors[output.tensor].shape.size() > 2) written.insert(written.begin() + 1, Span::along(1));
  std::vector<Access> accesses = {
      {AccessMode::kStream, weight.tensor, {Span::along(0, task_rows), Span::along(1, columns)}},
      {AccessMode::kRead, input.tensor, {block, Span::along(1, columns, input)}},
      {AccessMode::kWrite, output.tensor, written}};
  if (bias) accesses.push_back({AccessMode::kRead, bias.tensor, {Span::along(0, task_rows)}});
  if (residual) accesses.push_back({AccessMode::kRead, residual.tensor, {block, Span::along(0, task_rows, residual)}});
  if (rows) accesses.push_back({AccessMode::kRead, rows.tensor, Region(2)});
  return {.shape = {ceil_div(strips, task_strips), splits, rows ? Extent(1) : Extent(kTokens, tokens)},
          .accesses = accesses,
          .arguments = {task_strips, columns},
          .stream_sharers = blocks,
          .steers = static_cast<bool>(rows),
          .usual_tokens = rows ? context.target.sequence_count() : 0};
}

}  // namespace megaloom
