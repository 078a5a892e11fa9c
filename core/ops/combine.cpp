#include "core/ops/combine.h"

#include <fmt/format.h>

namespace megaloom {

std::string Combine::attributes() const { return norm ? fmt::format("norm(epsilon={})", norm.epsilon) : ""; }

TaskGrid Combine::tile(const TileContext& context) const {
  const int64_t run = 256 * kConsumerWarps;  // 8 values a thread
  const int64_t count = context.tensors[parts.tensor].shape[1].size;
  const int64_t runs_in_flight = std::max<int64_t>(16 / count, 1);
  const int64_t block =
      std::min(round_up(parts.width, run), norm ? kWidestNorm : run * std::min<int64_t>(runs_in_flight, 4));
  std::vector<Access> accesses = {
      {AccessMode::kRead, parts.tensor, {Span::along(0), Span::all(), Span::along(1, block)}},
      block_access(AccessMode::kWrite, output, block)};
  if (norm) accesses.push_back(block_access(AccessMode::kWrite, normalized, block));
  if (residual) accesses.push_back(block_access(AccessMode::kRead, residual, block));
  if (routes) accesses.push_back({AccessMode::kRead, routes.tensor, {Span::along(0), Span::all(), Span::all()}});
  if (norm) accesses.push_back({AccessMode::kRead, norm.gain.tensor, {Span::all()}});
  return {.shape = {Extent(kTokens), ceil_div(parts.width, block)},
          .accesses = accesses,
          .tile = {kName,
                   {{"kWidth", parts.width},
                    {"kBlock", block},
                    {"kTeams", context.teams(std::min<int64_t>(runs_in_flight, 4) * run / block)},
                    {"kParts", count},
                    {"kWeighted", static_cast<bool>(routes)},
                    {"kResidual", static_cast<bool>(residual)},
                    {"kNorm", static_cast<bool>(norm)},
                    {"kEpsilon", norm.epsilon}},
                   kConsumerWarps * 4},
          .operands = {output, parts, residual, routes, norm.gain, normalized}};
}

}  // namespace megaloom
