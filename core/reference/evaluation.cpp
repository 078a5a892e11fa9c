#include "core/reference/evaluation.h"

namespace megaloom {

Matrix Evaluation::get(const View& view) const {
  const Tensor& tensor = tensors_[view.tensor];
  if (tensor.kind == TensorKind::kConstant) return Matrix::Map(tensor.values.data(), 1, view.width);
  if (tensor.kind == TensorKind::kWeight) return weight_rows(view, 0, 1);
  return activations_.at(view.tensor).middleCols(view.offset, view.width);
}

Matrix Evaluation::weight_rows(const View& matrix, int64_t first, int64_t count) const {
  Matrix rows(count, matrix.width);
  weights_.read(tensors_[matrix.tensor].parts.front(), first * matrix.width, {rows.data(), rows.data() + rows.size()});
  return rows;
}

Eigen::Map<const Matrix> Evaluation::append(const View& cache_view, int token, int position, const Matrix& row) {
  std::vector<float>& rows = cache(cache_view.tensor, sequences_[token]);
  rows.resize(position * row.size());
  rows.insert(rows.end(), row.data(), row.data() + row.size());
  return {rows.data(), position + 1, row.size()};
}

}  // namespace megaloom
