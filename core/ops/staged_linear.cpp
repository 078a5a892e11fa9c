#include "core/ops/staged_linear.h"

namespace megaloom {
namespace {

constexpr int64_t kChunkColumns = 64;

/// A thread holds its share of the rows in registers, and as many gains and shifts.
bool rows_fit(const Linear& linear, const Arch& arch, int64_t tokens) {
  return linear.input.width % kChunkColumns == 0 &&
         tokens * linear.input.width <= (linear.norm || arch.is_small() ? 16384 : 32768);
}

}  // namespace

std::optional<Tile> staged_tile(const Linear& linear, const TileContext& context, const TaskGrid& grid,
                                int64_t tokens) {
  const abi::WeightFormat& format = context.tensors[linear.weight.tensor].format;
  const int64_t strips = grid.arguments[0];
  if (grid.stream_sharers == 1 || linear.grouping || linear.splits > 1 || !format.is_plain() ||
      strips > kConsumerWarps || !rows_fit(linear, context.target.arch, tokens) ||
      !context.knobs.flag(context.role + ".staged", true,
                          "its inputs lie in shared memory, and a strip has its own warps"))
    return std::nullopt;

  const int64_t inputs = linear.input.width;
  constexpr int64_t kLeastChunks = 3;  // of a warp, or adding up the parts costs more than they save
  const int64_t parts = std::clamp<int64_t>(inputs / (kLeastChunks * kChunkColumns), 1, kConsumerWarps / strips);
  const int64_t page_bytes = std::min(context.page_bytes, strips * format.strip_bytes(static_cast<int>(inputs)));
  const int64_t sum_bytes = 2 * tokens * (parts > 1 ? 32 * kConsumerWarps : 1);
  Tile tile = {kStagedLinear,
               {{"kTokens", tokens},
                {"kBlockAxis", int64_t{1}},
                {"kInputs", inputs},
                {"kStrips", strips},
                {"kParts", parts},
                {"kPageBytes", page_bytes}},
               tokens * (2 * inputs + 16) + sum_bytes};
  tile.page_bytes = page_bytes;
  linear.describe_to(tile, context, grid.shape.front().size);
  return tile;
}

}  // namespace megaloom
