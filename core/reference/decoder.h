#pragma once

#include <span>
#include <vector>

#include "core/ir/sampling.h"

namespace megaloom {

/// One token of a step. A sequence's rows are adjacent and in order; only the wgmma family takes more than one.
struct Row {
  int sequence = 0;
  int position = 0;
  int token = 0;
  Sampling sampling;
};

inline std::vector<int> column(std::span<const Row> rows, int Row::* field) {
  std::vector<int> values;
  values.reserve(rows.size());
  for (const Row& row : rows) values.push_back(row.*field);
  return values;
}

/// Anything that can take a language model one step on: the reference, or a kernel on some device.
class Decoder {
 public:
  virtual ~Decoder() = default;

  /// Returns each row's next token, or -1 where no logit is a number.
  virtual std::vector<int> step(std::span<const Row> rows) = 0;
  /// Of the last step.
  virtual std::vector<float> logits(int row) = 0;
  /// Frees a finished sequence's cache.
  virtual void retire(int sequence) = 0;
};

}  // namespace megaloom
