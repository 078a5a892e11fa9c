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

Matrix Evaluation::weight_part(const View& stack, int64_t index) const {
  const WeightPart& part = tensors_[stack.tensor].parts.at(index);
  Matrix rows(part.rows, stack.width);
  weights_.read(part, 0, {rows.data(), rows.data() + rows.size()});
  return rows;
}

void Evaluation::append(const View& cache_view, int token, const Matrix& row) {
  std::vector<float>& values = cache(cache_view.tensor, rows_[token].sequence);
  values.resize(rows_[token].position * row.size());
  values.insert(values.end(), row.data(), row.data() + row.size());
}

Eigen::Map<const Matrix> Evaluation::past(const View& cache_view, int64_t token) const {
  return {caches_.at({cache_view.tensor, rows_[token].sequence}).data(), rows_[token].position + 1,
          tensors_[cache_view.tensor].shape[1].size * cache_view.width};
}

}  // namespace megaloom
