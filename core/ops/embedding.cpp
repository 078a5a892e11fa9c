#include "core/ops/embedding.h"

#include "core/reference/evaluation.h"

namespace megaloom {

void Embedding::evaluate(Evaluation& values) const {
  const std::vector<int>& rows = values.integers(ids);
  Matrix gathered(values.tokens(), output.width);
  for (int token = 0; token < values.tokens(); ++token) gathered.row(token) = values.weight_rows(table, rows[token], 1);
  values.set(output, std::move(gathered));
}

TaskGrid Embedding::tile(const TileContext& context) const {
  // A warp takes 512 columns. Few tokens are spread over many SMs.
  const int64_t block = 512 * (context.target.batch > kMmaTokens ? kConsumerWarps : 1);
  return {.shape = {Extent(kTokens), ceil_div(output.width, block)},
          .accesses = {{AccessMode::kRead, ids.tensor, {Span::along(0)}},
                       {AccessMode::kRead, table.tensor, {Span::all(), Span::along(1, block)}},
                       block_access(AccessMode::kWrite, output, block)},
          .tile = Tile{kName,
                       {{"kWidth", output.width},
                        {"kBlock", block},
                        {"kRows", context.tensors[table.tensor].shape[0].size},
                        {"kSharded", is_sharded}}}
                      .with_format(context.tensors[table.tensor].format),
          .operands = {output, ids, table}};
}

}  // namespace megaloom
