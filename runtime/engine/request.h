#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "manifest/serving_abi.h"

namespace megaloom::runtime {

/// They count up from 0, in the order of submission.
using RequestId = std::int64_t;

struct Request {
  enum class Logprobs : std::uint8_t { kNone, kOfOutput, kOfPromptToo };

  std::string name;  ///< for errors
  std::vector<int> prompt;
  int new_tokens = 1;
  bool ignores_eos = false;
  abi::Sampling sampling{};
  float min_p = 0;
  std::optional<float> repetition_penalty;  ///< the model's, if none is given
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<int, float> logit_bias;
  std::vector<int> stop_tokens;  ///< beside the model's end-of-sequence tokens
  Logprobs logprobs = Logprobs::kNone;
  int top_logprobs = 0;
  bool shares_prefix = true;  ///< whether it reads and feeds the prefix cache

  [[nodiscard]] std::int64_t positions() const { return std::ssize(prompt) + new_tokens - 1; }
  /// Refuses what could never be served.
  void check(int vocabulary, std::int64_t most_positions) const;
};

void check_sampling(const abi::Sampling& sampling, const std::string& name);

/// A token of a request, its end, or both.
struct Event {
  RequestId request = 0;
  int token = -1;  ///< -1 with an end that brings no token
  int position = 0;
  bool is_prompt = false;  ///< it only brings a prompt token's log-probabilities
  abi::Finish finish = abi::kRunning;
  int cached_tokens = 0;  ///< of the prompt, which the prefix cache held
  int row = -1;           ///< of the logits that gave it
  std::optional<abi::Logprobs> logprobs;
  int top_logprobs = 0;
};

}  // namespace megaloom::runtime
