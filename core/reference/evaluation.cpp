#include "core/reference/evaluation.h"

#include "core/support/parallel.h"

namespace megaloom {

Matrix Evaluation::get(const View& view) const {
  const Tensor& tensor = tensors_[view.tensor];
  if (tensor.kind == TensorKind::kConstant) return Matrix::Map(tensor.values.data(), 1, view.width);
  if (tensor.kind == TensorKind::kWeight) return weight_part(view, 0).leftCols(view.width);
  return activations_.at(view.tensor).middleCols(view.offset, view.width);
}

Matrix Evaluation::row(const View& view, int token) const {
  if (tensors_[view.tensor].is_fixed()) return get(view);
  return activations_.at(view.tensor).block(token, view.offset, 1, view.width);
}

void Evaluation::hold(const View& view) {
  if (tensors_[view.tensor].is_fixed() && !vectors_.contains(view.tensor)) vectors_[view.tensor] = get(view);
}

float Evaluation::at(const View& view, int token, int64_t column) const {
  return tensors_[view.tensor].is_fixed() ? vectors_.at(view.tensor)(0, column)
                                          : activations_.at(view.tensor)(token, view.offset + column);
}

Matrix Evaluation::rows_of(int64_t width, const std::function<std::vector<float>(int token)>& row_of) const {
  Matrix result(tokens(), width);
  parallel_for(tokens(), [&](int64_t token) { std::ranges::copy(row_of(static_cast<int>(token)), &result(token, 0)); });
  return result;
}

void Evaluation::set_rows(const View& view, const std::function<std::vector<float>(int token)>& row_of) {
  set(view, rows_of(view.width, row_of));
}

Matrix Evaluation::weight_rows(const View& matrix, int64_t first, int64_t count) const {
  const Tensor& tensor = tensors_[matrix.tensor];
  Matrix rows(count, matrix.width);
  weights_.read_rows(tensor, tensor.parts.front(), first, {rows.data(), rows.data() + rows.size()});
  return rows;
}

Matrix Evaluation::weight_part(const View& stack, int64_t index) const {
  const Tensor& tensor = tensors_[stack.tensor];
  const WeightPart& part = tensor.parts.at(index);
  Matrix rows = tensor.is_matrix() ? Matrix(part.rows, stack.width) : Matrix(1, part.rows);
  const std::span values(rows.data(), rows.size());
  tensor.is_matrix() ? weights_.read_rows(tensor, part, 0, values) : weights_.read(part, 0, values);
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
