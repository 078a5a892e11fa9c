#include "runtime/engine/request.h"

#include <algorithm>
#include <cmath>

#include "manifest/error.h"

namespace megaloom::runtime {

void check_sampling(const abi::Sampling& sampling, const std::string& name) {
  require(sampling.temperature >= 0 && std::isfinite(sampling.temperature) && sampling.top_k >= 0 &&
              sampling.top_p >= 0 && sampling.top_p <= 1,
          name, ": needs a temperature and a top_k of 0 or more, and a top_p from 0 to 1");
}

void Request::check(int vocabulary, std::int64_t most_positions) const {
  const auto require_token = [&](int token, const char* role) {
    require(token >= 0 && token < vocabulary, name, ": ", role, " ", token, " is outside the vocabulary, 0 to ",
            vocabulary - 1);
  };
  require(!prompt.empty() && new_tokens > 0, name, ": needs a prompt, and at least one new token");
  require(positions() <= most_positions, name, ": can never fit: it needs ", positions(),
          " positions and the KV cache holds ", most_positions);
  for (const int token : prompt) require_token(token, "token id");
  for (const int token : stop_tokens) require_token(token, "stop token");
  check_sampling(sampling, name);
  require(min_p >= 0 && min_p <= 1, name, ": min_p must be from 0 to 1");
  require(std::isnormal(repetition_penalty.value_or(1)) && repetition_penalty.value_or(1) > 0, name,
          ": repetition_penalty must be above 0");
  require(std::isfinite(presence_penalty) && std::isfinite(frequency_penalty), name,
          ": presence_penalty and frequency_penalty must be finite");
  require(logit_bias.size() <= abi::kMostBiases, name, ": has ", logit_bias.size(), " logit biases; the most is ",
          abi::kMostBiases);
  for (const auto& [token, bias] : logit_bias) {
    require_token(token, "biased token");
    require(bias < INFINITY, name, ": the bias of token ", token, " must be a number, or minus infinity");
  }
  const int most_top = logprobs == Logprobs::kNone ? 0 : std::min(abi::kMostTopLogprobs, vocabulary);
  require(top_logprobs >= 0 && top_logprobs <= most_top, name, ": top_logprobs must be from 0 to ", most_top,
          logprobs == Logprobs::kNone ? " unless it asks for logprobs" : "");
}

}  // namespace megaloom::runtime
