#include "core/ops/elementwise.h"

#include "core/reference/evaluation.h"

namespace megaloom {

void Elementwise::evaluate(Evaluation& values) const {
  const Matrix a = values.get(left);
  const Matrix given = values.get(right);
  const Matrix b = given.replicate(a.rows() / given.rows(), 1);
  if (function == Function::kAdd) {
    values.set(output, a + b);
  } else {
    values.set(output, a.array() / (1 + (-a.array()).exp()) * b.array());
  }
}

TaskGrid Elementwise::tile(const TileContext& context) const {
  const int64_t block = 256 * context.warps;  // one vector per thread
  const Access right_access = context.tensors[right.tensor].is_fixed()
                                  ? Access{AccessMode::kRead, right.tensor, {Span::along(1, block)}}
                                  : block_access(AccessMode::kRead, right, block);
  return {.shape = {Extent(kTokens), ceil_div(output.width, block)},
          .accesses = {block_access(AccessMode::kRead, left, block), right_access,
                       block_access(AccessMode::kWrite, output, block)},
          .tile = {kName, {{"kWidth", output.width}, {"kBlock", block}, {"kGate", function == Function::kSiluGate}}},
          .operands = {output, left, right}};
}

}  // namespace megaloom
