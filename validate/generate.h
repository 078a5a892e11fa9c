#pragma once

#include <cstdint>
#include <vector>

#include "core/reference/decoder.h"
#include "runtime/engine/request.h"

namespace megaloom {

struct GenerationRequest {
  std::vector<std::vector<int>> prompts;
  int new_tokens = 1;
  std::vector<int> stop_tokens;  ///< a sequence ends with the first of these that it produces
  bool keep_logits = false;
  Sampling sampling;
  bool keep_routes = false;
  float repetition_penalty = 1;

  /// Each prompt draws with a seed of its own: the request's, plus its index.
  [[nodiscard]] Sampling sampling_of(std::size_t prompt) const;
  /// Positions that the longest sequence needs.
  [[nodiscard]] std::int64_t context() const;
  [[nodiscard]] std::vector<runtime::Request> for_engine() const;
  /// Refuses what the model cannot do, naming the prompt.
  void validate(std::int64_t vocabulary, std::int64_t max_context) const;
};

struct Generated {
  std::vector<int> tokens;
  std::vector<float> logits;             ///< [token, vocabulary]
  std::vector<std::vector<int>> routes;  ///< of the rows that gave those

  bool operator==(const Generated&) const = default;
};

/// The plain loop that the engine is compared with: up to `batch` sequences a step, and a token of each.
std::vector<Generated> generate(Decoder& decoder, int batch, const GenerationRequest& request);

}  // namespace megaloom
