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
  if (is_matrix()) return ceil_div(shape[0].size, kFragment) * format.strip_bytes(static_cast<int>(width()));
  return round_up(shape[0].size, kFragment) * size_of(type);
}

}  // namespace megaloom
