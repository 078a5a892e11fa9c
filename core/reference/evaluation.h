#pragma once

#include <Eigen/Core>
#include <map>
#include <vector>

#include "core/reference/weight_source.h"

namespace megaloom {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The values that operators' references read and write: a row per token, in float32.
class Evaluation {
 public:
  Evaluation(const std::vector<Tensor>& tensors, const WeightSource& weights) : tensors_(tensors), weights_(weights) {}

  /// Starts a step, given each token's sequence.
  void begin(std::vector<int> sequences) { sequences_ = std::move(sequences); }
  [[nodiscard]] int tokens() const { return static_cast<int>(sequences_.size()); }

  /// An activation, or a vector of weights or constants as one row.
  [[nodiscard]] Matrix get(const View& view) const;
  void set(const View& view, Matrix values) { activations_[view.tensor] = std::move(values); }
  [[nodiscard]] const std::vector<int>& integers(const View& view) const { return integers_.at(view.tensor); }
  void set_integers(const View& view, std::vector<int> values) { integers_[view.tensor] = std::move(values); }
  [[nodiscard]] Matrix weight_rows(const View& matrix, int64_t first, int64_t count) const;

  /// A sequence's cache, as [position, heads x head size].
  std::vector<float>& cache(TensorId tensor, int sequence) { return caches_[{tensor, sequence}]; }
  /// Writes a token's row, and returns its sequence's cache up to that row.
  Eigen::Map<const Matrix> append(const View& cache_view, int token, int position, const Matrix& row);

 private:
  const std::vector<Tensor>& tensors_;
  const WeightSource& weights_;
  std::vector<int> sequences_;
  std::map<TensorId, Matrix> activations_;
  std::map<TensorId, std::vector<int>> integers_;
  std::map<std::pair<TensorId, int>, std::vector<float>> caches_;
};

}  // namespace megaloom
