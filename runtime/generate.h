#pragma once

#include <cstdint>
#include <vector>

#include "core/reference/decoder.h"

namespace megaloom {

struct GenerationRequest {
  std::vector<std::vector<int>> prompts;
  int new_tokens = 1;
  std::vector<int> stop_tokens;  ///< a sequence ends with the first of these that it produces
  bool keep_logits = false;

  /// Positions that the longest sequence needs.
  [[nodiscard]] std::int64_t context() const;
  /// Refuses what the model cannot do, naming the prompt.
  void validate(std::int64_t vocabulary, std::int64_t max_context) const;
};

struct Generated {
  std::vector<int> tokens;
  std::vector<float> logits;  ///< [token, vocabulary]

  bool operator==(const Generated&) const = default;
};

/// Greedy generation, up to `batch` sequences a step. Prompts go through the same step, one token at a time.
std::vector<Generated> generate(Decoder& decoder, int batch, const GenerationRequest& request);

}  // namespace megaloom
