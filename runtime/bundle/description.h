#pragma once

#include <string>
#include <string_view>
#include <vector>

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
  bool is_cut = false;  ///< to its first layers, so that a checkpoint has more
  std::vector<int> stop_tokens;
  std::vector<std::string> caches;  ///< the keys and then the values of each layer
  std::vector<Bucket> buckets;      ///< smallest first
};

/// What the float32 reference makes of a short prompt, with the seeded weights.
struct Expectation {
  std::vector<int> prompt;
  int column_step = 1;
  std::vector<std::vector<float>> logits;  ///< of each position: every `column_step`-th
  double tolerance = 0;                    ///< of the relative error
  /// Rounding flips near ties between experts, so the test pins the reference's choices.
  std::vector<std::string> pin_inputs;
  std::vector<std::vector<int>> routes;  ///< of each position, router by router
};

// Generated.
Description describe();
Expectation expect();

}  // namespace megaloom::bundle
