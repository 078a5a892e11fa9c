#pragma once

#include <span>
#include <vector>

#include "core/ir/graph.h"
#include "core/ir/sampling.h"

namespace megaloom {

/// One token of a step. A sequence's rows are adjacent and in order; a kernel must take chunks for it to have several.
struct Row {
  int sequence = 0;
  int position = 0;
  int token = 0;
  Sampling sampling;
  std::vector<int> route;     ///< pins its experts, unless it is empty
  std::vector<float> inputs;  ///< those that the caller gives, side by side; none stands for zeros
};

inline std::vector<int> column(std::span<const Row> rows, int Row::* field) {
  std::vector<int> values;
  values.reserve(rows.size());
  for (const Row& row : rows) values.push_back(row.*field);
  return values;
}

/// One router's pins for a step, with each token's padded to `stride`.
std::vector<int> pins_of(std::span<const Row> rows, int64_t router, int64_t top_k, int64_t stride);

/// The sequences of a program's step are equally long.
inline int sequence_length(std::span<const Row> rows) { return rows.back().position + 1; }

/// Random values for `Row::inputs`, exact in bfloat16.
std::vector<float> seeded_inputs(std::span<const Port> inputs, int seed);
/// A row's values of one input.
std::vector<float> input_of(const Row& row, std::span<const Port> inputs, std::size_t index);

/// Anything that can take a language model one step on: the reference, or a kernel on some device.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Returns each row's next token, or -1 where no logit is a number. Only a decoder has any.
  virtual std::vector<int> step(std::span<const Row> rows) = 0;
  /// Of the last step; or a program's outputs, side by side.
  virtual std::vector<float> logits(int row) = 0;
  /// The experts that each row of the last step went to.
  virtual std::vector<std::vector<int>> routes() = 0;
  /// Frees a finished sequence's cache.
  virtual void retire(int sequence) = 0;
};

}  // namespace megaloom
