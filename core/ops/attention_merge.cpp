#include "core/ops/attention_merge.h"

#include <bit>
#include <numeric>

namespace megaloom {

TaskGrid AttentionMerge::tile(const TileContext& context) const {
  const std::vector<Extent>& shape = context.tensors[partial_sums.tensor].shape;
  const int64_t head_dim = output.width / shape[1].size;
  const auto lanes = std::min<int64_t>(std::bit_ceil(static_cast<unsigned>(shape[2].size)), 16);
  // A thread takes four values of a split, and a task as many heads as that leaves threads for.
  const int64_t head_threads = lanes * std::bit_ceil(static_cast<unsigned>(head_dim / 4));
  const int64_t heads = std::gcd(std::max<int64_t>(32 * kConsumerWarps / head_threads, 1), shape[1].size);
  return {.shape = {Extent(kTokens), shape[1].size / heads},
          .accesses = {{AccessMode::kRead, partial_sums.tensor, {Span::along(0), Span::along(1, heads), {}, {}}},
                       block_access(AccessMode::kWrite, output, heads * head_dim)},
          .tile = {kName, {{"kHeadDim", head_dim}, {"kHeads", heads}, {"kSplitLanes", lanes}}},
          .operands = {output, partial_sums},
          .arguments = {shape[2].size}};
}

}  // namespace megaloom
