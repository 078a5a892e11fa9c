#include "workloads/graph_file/value.h"

#include <numeric>

namespace megaloom::graph_file {

// Saturates far above every limit, so that those need no care.
int64_t size_of(const Shape& shape) {
  const double size = std::accumulate(shape.begin(), shape.end(), 1.0,
                                      std::multiplies<double>());  // NOLINT(modernize-use-transparent-functors)
  return static_cast<int64_t>(std::min(size, 0x1p52));
}

Shape strides_of(const Shape& shape) {
  Shape strides;
  for (auto axis = shape.begin(); axis != shape.end(); ++axis) strides.push_back(size_of({axis + 1, shape.end()}));
  return strides;
}

bool Value::is_contiguous() const { return per_position == 0 && Indexing::of(axes(), 0, size()).is_identity(); }

std::vector<Indexing::Axis> Value::axes() const {
  std::vector<Indexing::Axis> all(shape.size());
  for (int axis = 0; axis < rank(); ++axis) all[axis] = {shape[axis], strides[axis]};
  return all;
}

Value Value::transposed(int first, int second) const {
  Value result = *this;
  std::swap(result.shape[first], result.shape[second]);
  std::swap(result.strides[first], result.strides[second]);
  return result;
}

Value Value::sliced(int axis, int64_t start, int64_t count, int64_t step) const {
  Value result = *this;
  result.offset += start * strides[axis];
  result.shape[axis] = count;
  result.strides[axis] *= count > 1 ? step : 1;
  return result;
}

std::optional<Value> Value::reshaped(const Shape& other) const {
  Value result = *this;
  result.shape = other;
  result.strides.assign(other.size(), 0);
  // Each new axis must lie within one run of evenly spaced elements.
  std::vector<Indexing::Axis> runs = Indexing::of(axes(), 0, 0).axes;
  for (std::size_t axis = other.size(); axis-- > 0;) {
    if (other[axis] == 1) continue;
    Indexing::Axis& run = runs.back();
    if (run.size % other[axis] != 0) return std::nullopt;
    result.strides[axis] = run.stride;
    run = {run.size / other[axis], run.stride * other[axis]};
    if (run.size == 1) runs.pop_back();
  }
  return result;
}

Value Value::unsqueezed(int axis) const {
  Value result = *this;
  result.shape.insert(result.shape.begin() + axis, 1);
  result.strides.insert(result.strides.begin() + axis, 0);
  return result;
}

Value Value::broadcast(const Shape& wider) const {
  Value result = *this;
  result.shape = wider;
  result.strides.assign(wider.size(), 0);
  for (std::size_t back = 1; back <= std::min(shape.size(), wider.size()); ++back) {
    if (shape[shape.size() - back] > 1) result.strides[wider.size() - back] = strides[shape.size() - back];
  }
  return result;
}

}  // namespace megaloom::graph_file
