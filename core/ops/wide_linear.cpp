#include "core/ops/wide_linear.h"

#include <fmt/core.h>

namespace megaloom {
namespace {

Tile make_tile(const WideLinear& linear, const TileContext& context) {
  const int64_t tokens = WideLinear::block_tokens(context.target);
  const int64_t stages = context.knobs.number("stages", {3, 8, {4, 5, 6}}, tokens == 64 ? 8 : (tokens == 128 ? 5 : 4),
                                              "chunks of a product's inputs in shared memory");
  const int64_t result_bytes = std::min<int64_t>(tokens, 128) * (kConsumerWarps * kFragment + 4) * 4;
  return {WideLinear::kName,
          {{"kTokens", tokens},
           {"kStages", stages},
           {"kInputs", linear.input.width},
           {"kOutputs", linear.output.width},
           {"kBias", static_cast<bool>(linear.bias)},
           {"kGated", linear.gated},
           {"kFloatOutput", context.tensors[linear.output.tensor].type == DType::kF32}},
          std::max(stages * tokens * 128, result_bytes)};
}

/// A task with fewer than 8 strips takes the tensor cores as long, but spreads the weights over more loaders.
int default_strips(int64_t strips, int64_t tasks_per_tile, const Target& target) {
  if (target.batch > 128) return kConsumerWarps;
  const int64_t waves = ceil_div(ceil_div(strips, kConsumerWarps) * tasks_per_tile, target.workers);
  return static_cast<int>(ceil_div(strips, waves * target.workers / tasks_per_tile));
}

}  // namespace

int64_t WideLinear::block_tokens(const Target& target) {
  return std::clamp<int64_t>(std::bit_ceil(static_cast<unsigned>(target.batch)), 64, 256);
}

std::string WideLinear::attributes() const {
  return fmt::format("splits={}{}{}", splits, bias ? " bias" : "", gated ? " silu_gate" : "");
}

TaskGrid WideLinear::tile(const TileContext& context) const {
  const int64_t tokens = block_tokens(context.target);
  const int64_t blocks = ceil_div(context.target.batch, tokens);
  const int64_t strips = ceil_div(context.tensors[weight.tensor].shape[0].size, kFragment);
  const int64_t task_strips =
      context.knobs.number(context.role + ".strips", {1, kConsumerWarps, {4, 6, 8}},
                           default_strips(strips, splits * blocks, context.target), "strips of 16 rows in a task");
  const int64_t rows = task_strips * kFragment;
  const int64_t columns = round_up(ceil_div(input.width, splits), kSplitUnit);

  Region written = {Span::along(2, tokens), Span::along(0, gated ? rows / 2 : rows, output)};
  if (context.tensors[output.tensor].shape.size() > 2) written.insert(written.begin() + 1, Span::along(1));
  std::vector<Access> accesses = {
      {AccessMode::kStream, weight.tensor, {Span::along(0, rows), Span::along(1, columns)}},
      {AccessMode::kRead, input.tensor, {Span::along(2, tokens), Span::along(1, columns, input)}},
      {AccessMode::kWrite, output.tensor, written}};
  if (bias) accesses.push_back({AccessMode::kRead, bias.tensor, {Span::along(0, rows)}});
  return {.shape = {ceil_div(strips, task_strips), splits, Extent(kTokens, tokens)},
          .accesses = accesses,
          .tile = make_tile(*this, context),
          .operands = {output, input, weight, bias},
          .arguments = {task_strips, columns},
          .polls = false,
          .stream_sharers = blocks};
}

}  // namespace megaloom
