#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/bundle/api.h"

namespace megaloom::bundle {

/// All that sets one bundle apart from another.
struct Description {
  struct Bucket {
    std::string_view tables;
    std::string_view cubin;
  };

  int kv_heads = 0;
  int head_dim = 0;
  int vocabulary = 0;
  int max_context = 0;
  int max_sequences = 0;
  bool takes_part = false;  ///< of a checkpoint: its first layers, or what a graph file names
  std::vector<int> stop_tokens;
  std::vector<std::string> caches;  ///< the keys and then the values of each layer
  std::vector<bundle_port> ports;   ///< only a program has any
  std::vector<Bucket> buckets;      ///< smallest first
};

/// What the float32 reference makes of a short prompt, or of a few tokens of a program, with the seeded weights.
struct Expectation {
  std::vector<int> prompt;
  int column_step = 1;
  std::vector<std::vector<float>> logits;  ///< of each position: every `column_step`-th
  double tolerance = 0;                    ///< of the relative error
  /// Rounding flips near ties between experts, so the test pins the reference's choices.
  std::vector<std::string> pin_inputs;
  std::vector<std::vector<int>> routes;  ///< of each position, router by router

  /// A program's cases: sequences of 1 token, and of `length`. Each has `tokens` rows of all ports, as float32.
  std::string_view rows;
  int tokens = 0;
  int length = 1;
};

inline std::size_t row_bytes(const bundle_port& port) {
  return std::size_t{port.dtype == BUNDLE_BFLOAT16 ? 2U : 4U} * port.stride;
}

// Generated.
Description describe();
Expectation expect();

}  // namespace megaloom::bundle
