#include "core/ops/elementwise.h"

#include "core/reference/evaluation.h"

namespace megaloom {

std::vector<View*> Elementwise::inputs() {
  std::vector<View*> views;
  formula.add_views(views);
  return views;
}

void Elementwise::evaluate(Evaluation& values) const {
  values.set_rows(output, [&](int token) { return formula.evaluate(values, token); });
}

TaskGrid Elementwise::tile(const TileContext& context) const {
  const int64_t turn = 256 * kConsumerWarps;  // one vector per thread
  const int64_t block = round_up(ceil_div(output.width, context.workers_per_token()), turn);
  TaskGrid grid = {.shape = {Extent(kTokens), ceil_div(output.width, block)},
                   .accesses = {block_access(AccessMode::kWrite, output, block)},
                   .tile = {kName,
                            {{"kBlock", block},
                             {"kTeams", context.teams(std::min<int64_t>(turn / output.width, kConsumerWarps))},
                             {"kFloatOutput", context.is_float(output)}}},
                   .operands = {output},
                   .turns = block / turn};
  formula.add_to(grid, context, "Values", block);
  return grid;
}

}  // namespace megaloom
