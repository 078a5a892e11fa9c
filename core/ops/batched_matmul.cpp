#include "core/ops/batched_matmul.h"

#include <fmt/core.h>

#include "core/reference/evaluation.h"

namespace megaloom {

std::vector<View*> BatchedMatmul::inputs() {
  std::vector<View*> views;
  left.add_views(views);
  right.add_views(views);
  return views;
}

std::string BatchedMatmul::attributes() const {
  return fmt::format("{}x{}x{} of {}; {}", rows, columns, inner, left.text(), right.text());
}

void BatchedMatmul::evaluate(Evaluation& values) const {
  values.set_rows(output, [&](int token) {
    const std::vector<float> lefts = left.evaluate(values, token);
    const std::vector<float> rights = right.evaluate(values, token);
    std::vector<float> row(output.width);
    for (int64_t item = 0; item < batch(); ++item) {
      Matrix::Map(&row[item * padded_rows() * padded_columns()], padded_rows(), padded_columns())
          .topLeftCorner(rows, columns) = Matrix::Map(&lefts[item * rows * inner], rows, inner) *
                                          Matrix::Map(&rights[item * columns * inner], columns, inner).transpose();
    }
    return row;
  });
}

TaskGrid BatchedMatmul::tile(const TileContext& context) const {
  const int64_t band_values = kBand * padded_columns();
  const int64_t band_pieces = padded_columns() / kRowAlignment;
  const int64_t all = output.width / band_values;
  const int64_t bands =
      std::min(std::max(ceil_div(all, context.workers_per_token()), kConsumerWarps / band_pieces), all);
  TaskGrid grid = {.shape = {Extent(kTokens), ceil_div(all, bands)},
                   .accesses = {block_access(AccessMode::kWrite, output, bands * band_values)},
                   .tile = {kName, {{"kRows", rows}, {"kColumns", columns}, {"kInner", inner}, {"kBands", bands}}},
                   .operands = {output},
                   .turns = ceil_div(bands * band_pieces, kConsumerWarps) * ceil_div(inner, 32)};
  left.add_to(grid, context, "Left", Span::along(0), Span::all());
  right.add_to(grid, context, "Right", Span::along(0), Span::all());
  return grid;
}

}  // namespace megaloom
