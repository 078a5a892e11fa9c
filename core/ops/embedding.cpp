#include "core/ops/embedding.h"

#include "core/reference/evaluation.h"
#include "core/support/error.h"

namespace megaloom {

void Embedding::evaluate(Evaluation& values) const {
  const Matrix rows = values.get(ids);
  Matrix gathered = Matrix::Zero(values.tokens(), output.width);
  for (int token = 0; token < values.tokens(); ++token) {
    for (int64_t slot = 0; slot < ids.width; ++slot) {
      const float id = rows(token, slot);
      if (const int64_t count = values.shape(table)[0].size;
          std::isnan(id) || id < 0 || id >= static_cast<float>(count))
        throw InputError("token {} gathers row {} of a table of {}", token, id, count);
      gathered.row(token).segment(slot * output.width / ids.width, table.width) =
          values.weight_rows(table, static_cast<int64_t>(id), 1);
    }
  }
  values.set(output, std::move(gathered));
}

TaskGrid Embedding::tile(const TileContext& context) const {
  // A warp takes 512 columns. Few tokens are spread over many SMs.
  const int64_t usual = 512 * (context.target.batch > kMmaTokens ? kConsumerWarps : 1);
  const int64_t block = ids.width > 1 ? output.width / ids.width : usual;
  Region own_ids(context.tensors[ids.tensor].shape.size());
  own_ids[0] = Span::along(0);
  return {.shape = {Extent(kTokens), ceil_div(output.width, block)},
          .accesses = {{AccessMode::kRead, ids.tensor, own_ids},
                       {AccessMode::kRead,
                        table.tensor,
                        {Span::all(), ids.width > 1 ? Span::all() : Span::along(1, block)}},
                       block_access(AccessMode::kWrite, output, block)},
          .tile = Tile{kName,
                       {{"kWidth", table.width},
                        {"kBlock", ids.width > 1 ? kWidestOfSeveral : block},
                        {"kRows", context.tensors[table.tensor].shape[0].size},
                        {"kSharded", is_sharded},
                        {"kSeveral", ids.width > 1},
                        {"kComputedIds", context.is_float(ids)}}}
                      .with_format(context.tensors[table.tensor].format),
          .operands = {output, ids, table}};
}

}  // namespace megaloom
