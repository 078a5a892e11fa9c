#include "core/ops/linear.h"

#include "core/ops/group.h"
#include "core/ops/staged_linear.h"
#include "core/ops/token_blocks.h"
#include "core/reference/evaluation.h"
#include "core/support/error.h"
#include "core/support/parallel.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

/// Whether a task's weights fit in registers beside its inputs. Each count is of one thread's.
bool can_hold(const abi::WeightFormat& format, int64_t tokens, int64_t strips, int64_t columns) {
  constexpr int64_t kSpare = 112;
  constexpr int64_t kThreadBytes = int64_t{4} * 32 * kConsumerWarps;
  const int64_t weights = strips * kFragment * columns * format.bits() / 8 / kThreadBytes;
  const int64_t inputs = 2 * tokens * columns / kThreadBytes;
  const int64_t scales_and_widening = format.is_plain() ? 0 : weights / 2 + 16;
  return tokens <= kMmaTokens && format.element != abi::Element::kLossless &&
         weights + 2 * inputs + scales_and_widening <= kSpare;
}

int64_t task_tokens(const Linear& linear, const TileContext& context) {
  if (linear.grouping || linear.picks) return std::min(context.target.batch, kMmaTokens);
  return choose_block_tokens(context.role, context.tensors, linear.weight, context.target, context.knobs);
}

void choose_tile(const Linear& linear, const TileContext& context, TaskGrid& grid) {
  const int64_t task_strips = grid.arguments[0];
  const int64_t rows = task_tokens(linear, context);
  const int64_t tokens = rows > kMmaTokens ? round_up(rows, kMmaTokens) : std::bit_ceil(static_cast<unsigned>(rows));
  if (std::optional<Tile> staged = staged_tile(linear, context, grid, tokens)) {
    grid.tile = std::move(*staged);
    return;
  }
  const abi::WeightFormat& format = context.tensors[linear.weight.tensor].format;
  const int64_t inputs = linear.input.width / linear.splits;
  // If there are more panels, many tokens' next one must fit beside this one.
  const int64_t held = Linear::held_columns(tokens);
  const int64_t most_columns = inputs > held && tokens > 2 ? held / 2 : held;
  // Short rows are spread over as many warps as can each have a slab, or half of one that has no scales.
  const int64_t warp_columns =
      abi::kSlabColumns / (format.is_plain() || format.element == abi::Element::kLossless ? 2 : 1);
  const int64_t page_columns =
      std::min({context.page_columns(format), most_columns, round_up(inputs, warp_columns * kConsumerWarps)});
  const int64_t pages = ceil_div(inputs, page_columns);
  const int64_t panels = ceil_div(pages, most_columns / page_columns);
  const int64_t panel = ceil_div(pages, panels) * page_columns;
  // Strips between two meetings of the warps. More take shared memory from the ring, which pays only where the warps,
  // and not memory, are the limit.
  int64_t group = tokens <= 2 || (linear.gated && format.bits() == 4) ? 8 : 4;
  if (tokens > kMmaTokens) group = 32 / tokens;
  // Held weights take so many registers that a graph's next kernel could not start beside this one.
  grid.holds_stream =
      !linear.grouping && !linear.picks && panels == 1 && task_strips <= group &&
      can_hold(format, tokens, task_strips, panel) &&
      context.knobs.flag(context.role + ".hold", context.is_one_kernel, "its weights wait for its inputs in registers");
  const int64_t staged_pieces =
      std::min<int64_t>(ceil_div(tokens * panel, 256 * kConsumerWarps), tokens > kMmaTokens ? 2 : 4);
  const int64_t staged_bytes = 512 * kConsumerWarps * staged_pieces;
  const int64_t sum_bytes = (group * kFragment + (linear.norm.centers ? 2 : 1)) * kConsumerWarps * tokens * 4;
  grid.tile = {Linear::kName,
               {{"kTokens", tokens},
                {"kBlockAxis", grid.stream_sharers > 1 ? std::ssize(grid.shape) - 1 : 0},
                {"kInputs", inputs},
                {"kSplits", linear.splits},
                {"kAddsSplits", static_cast<bool>(linear.addends)},
                {"kHeldStrips", grid.holds_stream ? task_strips : 0},
                {"kPicksFrom", linear.picks ? linear.groups : 0},
                {"kSlots", linear.picks.width},
                {"kStagedPieces", staged_pieces},
                {"kPageColumns", page_columns},
                {"kPanel", panel},
                {"kGroup", group},
                {"kPerSlot", context.tensors[linear.input.tensor].shape.size() > 2}},
               staged_bytes + sum_bytes};
  grid.tile.page_bytes = format.strip_bytes(static_cast<int>(page_columns));
  linear.describe_to(grid.tile, context, grid.shape.front().size);
}

int64_t choose_task_strips(const TileContext& context, int64_t strips, int64_t parts, int64_t tokens) {
  constexpr int64_t kFewStrips = 4;
  const int workers = context.target.workers;
  const int waves = context.knobs.number(context.role + ".waves", {1, 16, {1, 2}}, 1, "tasks per SM, at most");
  const auto strips_on = [&](int64_t sms) { return ceil_div(strips, std::max<int64_t>(sms * waves / parts, 1)); };
  // Only short tasks can afford to leave SMs out. Those are then ready for the next operator, and read no inputs.
  if (waves > 1 || strips_on(workers) > kFewStrips || parts > 1) return strips_on(workers);
  const auto for_more = [&](int more) { return static_cast<int>(ceil_div(strips, strips_on(workers) + more)); };
  // Many tokens' inputs are as large as one strip.
  const bool doubles = tokens > kMmaTokens && strips_on(workers) == 1 && 2 * strips > workers;
  return strips_on(context.knobs.number(context.role + ".sms", {1, workers, {for_more(1), for_more(2), workers}},
                                        doubles ? for_more(1) : workers, "SMs that share its rows, at most"));
}

}  // namespace

void Linear::describe_to(Tile& tile, const TileContext& context, int64_t tasks) const {
  tile.constants.insert(tile.constants.end(), {{"kOutputs", output.width},
                                               {"kNorm", static_cast<bool>(norm)},
                                               {"kEpsilon", norm.epsilon},
                                               {"kAddsOne", norm.adds_one},
                                               {"kCenters", norm.centers},
                                               {"kShifts", static_cast<bool>(norm.shift)},
                                               {"kNormalizedColumns", normalized_columns(tasks)},
                                               {"kBias", static_cast<bool>(bias)},
                                               {"kGated", gated},
                                               {"kResidual", static_cast<bool>(residual)},
                                               {"kGrouped", static_cast<bool>(grouping)},
                                               {"kFloatOutput", context.is_float(output)}});
  tile.members = activation.source();
  tile.with_format(context.tensors[weight.tensor].format);
}

int64_t Linear::held_columns(int64_t tokens) {
  return 65536 / std::max<int64_t>(std::bit_ceil(static_cast<unsigned>(tokens)), 16);
}

std::string Linear::attributes() const {
  std::vector<std::string> fused;
  if (splits > 1) fused.push_back(fmt::format("splits={}", splits));
  if (addends) fused.emplace_back("last");
  if (picks) fused.emplace_back("picked");
  if (norm) fused.push_back(fmt::format("{}norm(epsilon={})", norm.centers ? "layer_" : "", norm.epsilon));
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
  const TaskSize size = {.waves = context.target.batch <= 4 ? 4 : (gated ? 12 : 8)};
  TaskGrid grid = grouping ? grouped_product(context, grouping, output, input, weight, size)
                           : (picks ? picked_grid(context) : dense_grid(context));
  if (norm) grid.accesses.push_back({AccessMode::kRead, norm.gain.tensor, {Span::all()}});
  if (norm.shift) grid.accesses.push_back({AccessMode::kRead, norm.shift.tensor, {Span::all()}});
  if (bias && (grouping || picks)) grid.accesses.push_back({AccessMode::kRead, bias.tensor, {Span::all()}});
  choose_tile(*this, context, grid);
  grid.late_input = addends;
  grid.operands = {output, input, weight, norm.gain, bias, residual};
  if (addends) grid.operands.push_back(addends);
  if (norm.centers) grid.operands.insert(grid.operands.end(), {norm.shift, normalized});
  if (picks) grid.operands.insert(grid.operands.end(), {picks, upcoming});
  return grid;
}

TaskGrid Linear::dense_grid(const TileContext& context) const {
  const int64_t strips = ceil_div(context.tensors[weight.tensor].shape[0].size, kFragment);
  const int64_t tokens = task_tokens(*this, context);
  const int64_t blocks = ceil_div(context.target.batch, tokens);
  const int64_t task_strips = choose_task_strips(context, strips, splits * blocks, tokens);
  const int64_t task_rows = task_strips * kFragment;
  const int64_t task_outputs = gated ? task_rows / 2 : task_rows;

  std::vector<Extent> shape = {ceil_div(strips, task_strips)};
  Region written = {Span::all(), Span::along(0, task_outputs, output)};
  std::vector<Access> accesses = {{AccessMode::kStream, weight.tensor, {Span::along(0, task_rows), Span::all()}},
                                  {AccessMode::kRead, input.tensor, {Span::all(), Span::of(input)}}};
  const int64_t columns = input.width / splits;
  if (addends) {
    const int64_t first = input.width - columns;
    accesses[0].region[1] = {.offset = first, .length = columns};
    accesses[1].region[1] = {.offset = input.offset + first, .length = columns};
    accesses.push_back({AccessMode::kRead, addends.tensor, {Span::all(), Span::all(), written[1]}});
  } else if (splits > 1) {
    shape.push_back(context.tensors[output.tensor].shape[1]);
    written.insert(written.begin() + 1, Span::along(1));
    accesses[0].region[1] = Span::along(1, columns);
    accesses[1].region[1] = Span::along(1, columns, input);
  }
  accesses.push_back({AccessMode::kWrite, output.tensor, written});
  if (bias) accesses.push_back({AccessMode::kRead, bias.tensor, {Span::along(0, task_rows)}});
  if (residual) {
    accesses.push_back({AccessMode::kRead, residual.tensor, {Span::all(), Span::along(0, task_outputs, residual)}});
  }
  if (normalized) {
    const Span share = Span::along(0, normalized_columns(shape.front().size), normalized);
    accesses.push_back({AccessMode::kWrite, normalized.tensor, {Span::all(), share}});
  }
  if (blocks > 1) {
    for (Access& access : accesses) {
      if (!context.tensors[access.tensor].is_fixed())
        access.region[0] = Span::along(static_cast<int>(shape.size()), tokens);
    }
    shape.emplace_back(kTokens, tokens);
  }
  return {.shape = shape, .accesses = accesses, .arguments = {task_strips}, .stream_sharers = blocks};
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
      .prefetch = {upcoming, prefetched * picks.width * parts},
      .varies = true};
}

}  // namespace megaloom
