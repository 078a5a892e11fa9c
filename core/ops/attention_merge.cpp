#include "core/ops/attention_merge.h"

namespace megaloom {

TaskGrid AttentionMerge::tile(const TileContext& context) const {
  const std::vector<Extent>& shape = context.tensors[partial_sums.tensor].shape;
  const int64_t head_dim = output.width / shape[1].size;
  return {.shape = {Extent(kTokens), shape[1]},
          .accesses = {{AccessMode::kRead, partial_sums.tensor, {Span::along(0), Span::along(1), {}, {}}},
                       block_access(AccessMode::kWrite, output, head_dim)},
          .tile = {kName, {{"kHeadDim", head_dim}}},
          .operands = {output, partial_sums},
          .arguments = {shape[2].size}};
}

}  // namespace megaloom
