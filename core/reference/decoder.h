#pragma once

#include <span>
#include <vector>

#include "core/ir/sampling.h"

namespace megaloom {

/// One token of a step. A sequence's rows are adjacent and in order; only the wgmma family takes more than one.
struct Row {
  int sequence = 0;
  int position = 0;
  int token = 0;  ///< for a graph that is no decoder, the seed of its input
  Sampling sampling;
  std::vector<int> route;  ///< pins its experts, unless it is empty
};

inline std::vector<int> column(std::span<const Row> rows, int Row::* field) {
  std::vector<int> values;
  values.reserve(rows.size());
  for (const Row& row : rows) values.push_back(row.*field);
  return values;
}

/// One router's pins for a step, with each token's padded to `stride`.
std::vector<int> pins_of(std::span<const Row> rows, int64_t router, int64_t top_k, int64_t stride);

/// What a row stands for in a graph that is no decoder. Each value is exact in bfloat16.
void fill_input(const Row& row, std::span<float> values);

/// Anything that can take a language model one step on: the reference, or a kernel on some device.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Returns each row's next token, or -1 where no logit is a number. Only a decoder has any.
  virtual std::vector<int> step(std::span<const Row> rows) = 0;
  /// Of the last step; or the output of a graph that is no decoder.
  virtual std::vector<float> logits(int row) = 0;
  /// The experts that each row of the last step went to.
  virtual std::vector<std::vector<int>> routes() = 0;
  /// Frees a finished sequence's cache.
  virtual void retire(int sequence) = 0;
};

}  // namespace megaloom
