#pragma once

#include <Eigen/Core>
#include <functional>
#include <map>
#include <vector>

#include "core/reference/decoder.h"
#include "core/reference/weight_source.h"

namespace megaloom {

using Matrix = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// The values that operators' references read and write: a row per token, in float32.
class Evaluation {
 public:
  Evaluation(const std::vector<Tensor>& tensors, const WeightSource& weights) : tensors_(tensors), weights_(weights) {}

  void begin(std::span<const Row> step) {
    rows_.assign(step.begin(), step.end());
    regret_ = 0;
  }
  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  [[nodiscard]] int tokens() const { return static_cast<int>(rows_.size()); }

  /// An activation, or a vector of weights or constants as one row.
  [[nodiscard]] Matrix get(const View& view) const;
  /// The same, for one token.
  [[nodiscard]] Matrix row(const View& view, int token) const;
  /// One element of that.
  [[nodiscard]] float at(const View& view, int token, int64_t column) const;
  /// The rows that a function gives for all tokens.
  [[nodiscard]] Matrix rows_of(int64_t width, const std::function<std::vector<float>(int token)>& row_of) const;
  [[nodiscard]] const Matrix& whole(TensorId activation) const { return activations_.at(activation); }
  void set(const View& view, Matrix values) { activations_[view.tensor] = std::move(values); }
  /// Reads a vector of weights once, before `at` is asked for its elements.
  void hold(const View& view);
  void set_rows(const View& view, const std::function<std::vector<float>(int token)>& row_of);
  [[nodiscard]] const std::vector<int>& integers(const View& view) const { return integers_.at(view.tensor); }
  void set_integers(const View& view, std::vector<int> values) { integers_[view.tensor] = std::move(values); }
  [[nodiscard]] Matrix weight_rows(const View& matrix, int64_t first, int64_t count) const;
  [[nodiscard]] Matrix weight_part(const View& stack, int64_t index) const;
  [[nodiscard]] const std::vector<Extent>& shape(const View& view) const { return tensors_[view.tensor].shape; }

  void note_regret(float regret) { regret_ = std::max(regret_, regret); }
  [[nodiscard]] float regret() const { return regret_; }

  /// A sequence's cache, as [position, heads x head size].
  std::vector<float>& cache(TensorId tensor, int sequence) { return caches_[{tensor, sequence}]; }
  void append(const View& cache_view, int token, const Matrix& row);
  /// The cache of a token's sequence, up to and with that token.
  [[nodiscard]] Eigen::Map<const Matrix> past(const View& cache_view, int64_t token) const;

 private:
  const std::vector<Tensor>& tensors_;
  const WeightSource& weights_;
  std::vector<Row> rows_;
  float regret_ = 0;
  std::map<TensorId, Matrix> activations_;
  std::map<TensorId, Matrix> vectors_;  ///< of weights and constants
  std::map<TensorId, std::vector<int>> integers_;
  std::map<std::pair<TensorId, int>, std::vector<float>> caches_;
};

}  // namespace megaloom
