#include "core/ops/split_sum.h"

namespace megaloom {

TaskGrid SplitSum::tile(const TileContext& context) const {
  const int64_t splits = context.tensors[parts.tensor].shape[1].size;
  const int64_t block = 1024 * std::min(ceil_div(output.width, 1024), 16 / splits);  // 16 vectors a thread, at most
  std::vector<Access> accesses = {
      {AccessMode::kRead, parts.tensor, {Span::along(0), Span::all(), Span::along(1, block)}},
      block_access(AccessMode::kWrite, output, block)};
  if (residual) accesses.push_back(block_access(AccessMode::kRead, residual, block));
  return {.shape = {Extent(kTokens), ceil_div(output.width, block)},
          .accesses = accesses,
          .tile = {kName,
                   {{"kWidth", output.width},
                    {"kBlock", block},
                    {"kSplits", splits},
                    {"kResidual", static_cast<bool>(residual)}}},
          .operands = {output, parts, residual},
          .polls = false};
}

}  // namespace megaloom
