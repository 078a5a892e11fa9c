#pragma once

#include "core/ir/indexing.h"
#include "workloads/graph_file/fields.h"

namespace megaloom::graph_file {

int64_t size_of(const Shape& shape);
Shape strides_of(const Shape& shape);

/// What a name stands for: an array over some tensor's row. Transposes, slices and broadcasts only change its strides.
struct Value {
  enum class Kind : std::uint8_t { kNumbers, kIndices, kRoutes, kFrequencies, kTokens };

  std::string name;
  View view;    ///< none for a weight, whose layout depends on its use
  Shape shape;  ///< without the axes that count tokens
  Kind kind = Kind::kNumbers;
  bool per_token = true;
  Shape strides = strides_of(shape);
  int64_t offset = 0;
  std::string weight;
  int64_t per_position = 0;  ///< is added to the offset for each position of the token in its sequence

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  [[nodiscard]] int64_t size() const { return size_of(shape); }
  [[nodiscard]] bool is_contiguous() const;
  [[nodiscard]] std::vector<Indexing::Axis> axes() const;

  [[nodiscard]] Value transposed(int first, int second) const;
  [[nodiscard]] Value sliced(int axis, int64_t start, int64_t count, int64_t step) const;
  /// Nothing if no strides give this shape.
  [[nodiscard]] std::optional<Value> reshaped(const Shape& other) const;
  /// With a new axis of size 1.
  [[nodiscard]] Value unsqueezed(int axis) const;
  /// By NumPy's rule, which the caller has checked.
  [[nodiscard]] Value broadcast(const Shape& wider) const;
};

}  // namespace megaloom::graph_file
