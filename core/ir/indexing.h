#pragma once

#include <string>
#include <vector>

#include "core/support/numeric.h"

namespace megaloom {

/// Which column of an operand goes with each column of a result: a broadcast, a transpose, a slice or padding.
struct Indexing {
  struct Axis {
    int64_t size = 1;
    int64_t stride = 0;
    /// Coordinates outside these read as zeros.
    int64_t first = 0;
    int64_t count = size;

    bool operator==(const Axis&) const = default;
  };

  /// In its shortest form, for an operand of this width.
  static Indexing of(const std::vector<Axis>& axes, int64_t offset, int64_t width);

  [[nodiscard]] bool is_identity() const { return axes.empty(); }
  [[nodiscard]] bool pads() const;
  /// Whether each vector of the result takes one whole vector of the operand.
  [[nodiscard]] bool keeps_vectors() const;
  /// Whether each vector of the result repeats one element.
  [[nodiscard]] bool is_uniform() const;
  /// Negative in the padding.
  [[nodiscard]] int64_t source(int64_t column) const;
  /// The same in C++, of `column`.
  [[nodiscard]] std::string source_text() const;

  bool operator==(const Indexing&) const = default;

  std::vector<Axis> axes;  ///< of the result, outermost first
  int64_t offset = 0;
};

}  // namespace megaloom
