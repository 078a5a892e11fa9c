#include "core/ir/tensor.h"

namespace megaloom {

int64_t Tensor::row_bytes() const {
  if (kind == TensorKind::kCache) return shape[1].size * shape[3].size * size_of(type);
  if (shape.size() == 1) return size_of(type);
  int64_t elements = round_up(shape.back().size, kRowAlignment);
  for (std::size_t dim = 1; dim + 1 < shape.size(); ++dim) elements *= shape[dim].size;
  return elements * size_of(type);
}

int64_t Tensor::packed_bytes() const {
  int64_t bytes = size_of(type);
  for (const Extent& extent : shape) bytes *= round_up(extent.size, kFragment);
  return bytes;
}

}  // namespace megaloom
