#include "core/ops/linear.h"

#include "core/ops/group.h"
#include "core/reference/evaluation.h"
#include "core/support/error.h"
#include "core/support/parallel.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

Tile make_tile(const Linear& linear, const TileContext& context) {
  const auto tokens = static_cast<int64_t>(std::bit_ceil(static_cast<unsigned>(context.target.batch)));
  const abi::WeightFormat& format = context.tensors[linear.weight.tensor].format;
  // A warp has registers for 512 columns, or for half as many if many tokens' next ones must fit beside them.
  const int64_t most_columns = (linear.input.width > 512 * kConsumerWarps && tokens > 2 ? 256 : 512) * kConsumerWarps;
  // Short rows are spread over as many warps as can each have a slab.
  const int64_t page_columns = std::min(
      {context.page_columns(format), most_columns, round_up(linear.input.width, abi::kSlabColumns * kConsumerWarps)});
  const int64_t pages = ceil_div(linear.input.width, page_columns);
  const int64_t panels = ceil_div(pages, most_columns / page_columns);
  const int64_t panel = ceil_div(pages, panels) * page_columns;
  // Strips between two meetings of the warps. More take shared memory from the ring, which pays only where the warps,
  // and not memory, are the limit.
  const int64_t group = tokens <= 2 || (linear.gated && format.bits() == 4) ? 8 : 4;
  const int64_t staged_bytes =
      512 * kConsumerWarps * std::min<int64_t>(ceil_div(tokens * panel, 256 * kConsumerWarps), 4);
  const int64_t sum_bytes = (group * kFragment + 1) * kConsumerWarps * tokens * 4;
  return Tile{Linear::kName,
              {{"kTokens", tokens},
               {"kInputs", linear.input.width},
               {"kOutputs", linear.output.width},
               {"kPageColumns", page_columns},
               {"kPanel", panel},
               {"kGroup", group},
               {"kNorm", static_cast<bool>(linear.norm)},
               {"kEpsilon", linear.norm.epsilon},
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

std::string Linear::attributes() const {
  std::vector<std::string> fused;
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
  TaskGrid grid = grouping ? grouped_product(context, grouping, output, input, weight, 1) : dense_grid(context);
  if (norm) grid.accesses.push_back({AccessMode::kRead, norm.gain.tensor, {Span::all()}});
  grid.tile = make_tile(*this, context);
  grid.operands = {output, input, weight, norm.gain, bias, residual};
  return grid;
}

TaskGrid Linear::dense_grid(const TileContext& context) const {
  const int64_t strips = ceil_div(context.tensors[weight.tensor].shape[0].size, kFragment);
  const int waves = context.knobs.number(context.role + ".waves", {1, 16, {1, 2}}, 1, "tasks per SM, at most");
  const int64_t task_strips = ceil_div(strips, int64_t{context.target.workers} * waves);
  const int64_t task_rows = task_strips * kFragment;
  const int64_t task_outputs = gated ? task_rows / 2 : task_rows;

  std::vector<Access> accesses = {
      {AccessMode::kStream, weight.tensor, {Span::along(0, task_rows), Span::all()}},
      {AccessMode::kRead, input.tensor, {Span::all(), Span::of(input)}},
      {AccessMode::kWrite, output.tensor, {Span::all(), Span::along(0, task_outputs, output)}}};
  if (bias) accesses.push_back({AccessMode::kRead, bias.tensor, {Span::along(0, task_rows)}});
  if (residual) {
    accesses.push_back({AccessMode::kRead, residual.tensor, {Span::all(), Span::along(0, task_outputs, residual)}});
  }
  return {.shape = {ceil_div(strips, task_strips)}, .accesses = accesses, .arguments = {task_strips}};
}

}  // namespace megaloom
