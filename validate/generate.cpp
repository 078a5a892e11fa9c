#include "validate/generate.h"

#include <algorithm>
#include <set>

#include "core/support/error.h"
#include "runtime/engine/generate.h"
#include "validate/session.h"

namespace megaloom {
namespace {

/// As transformers does, once for each token that has occurred.
int draw_with_penalty(std::vector<float> scores, const Row& row, std::set<int> seen, const std::vector<int>& output,
                      float penalty) {
  seen.insert(output.begin(), output.end());
  for (const int token : seen) scores[token] = scores[token] > 0 ? scores[token] / penalty : scores[token] * penalty;
  return draw_token(scores, row.sampling, row.position);
}

}  // namespace

std::int64_t GenerationRequest::context() const {
  std::int64_t longest = 0;
  for (const std::vector<int>& prompt : prompts) longest = std::max(longest, std::ssize(prompt));
  return longest + new_tokens - 1;
}

Sampling GenerationRequest::sampling_of(std::size_t prompt) const {
  Sampling own = sampling;
  own.seed += prompt;
  return own;
}

std::vector<runtime::Request> GenerationRequest::for_engine() const {
  std::vector<runtime::Request> requests;
  requests.reserve(prompts.size());
  for (const std::vector<int>& prompt : prompts) {
    requests.push_back({.name = concat("prompt ", requests.size() + 1),
                        .prompt = prompt,
                        .new_tokens = new_tokens,
                        .ignores_eos = stop_tokens.empty(),
                        .sampling = to_abi(sampling_of(requests.size()), 0),
                        .repetition_penalty = repetition_penalty});
  }
  return requests;
}

void GenerationRequest::validate(std::int64_t vocabulary, std::int64_t max_context) const {
  for (const runtime::Request& request : for_engine()) request.check(static_cast<int>(vocabulary), INT64_MAX);
  if (context() > max_context) {
    throw InputError("the prompt and {} new tokens need a context of {}, past the model's limit of {}; ask for fewer",
                     new_tokens, context(), max_context);
  }
}

std::vector<Generated> generate(Decoder& decoder, int batch, const GenerationRequest& request) {
  std::vector<Generated> results(request.prompts.size());
  std::vector<Row> rows;
  for (int admitted = 0;;) {
    for (; std::ssize(rows) < batch && admitted < std::ssize(results); ++admitted) {
      rows.push_back({admitted, 0, request.prompts[admitted].front(), request.sampling_of(admitted)});
    }
    if (rows.empty()) return results;

    std::vector<int> best = decoder.step(rows);
    std::vector<Row> next;
    for (int index = 0; index < std::ssize(rows); ++index) {
      const int sequence = rows[index].sequence;
      const int position = rows[index].position + 1;
      if (position < std::ssize(request.prompts[sequence])) {
        next.push_back({sequence, position, request.prompts[sequence][position], rows[index].sampling});
        continue;
      }
      Generated& result = results[sequence];
      if (const std::vector<int>& prompt = request.prompts[sequence]; request.repetition_penalty != 1) {
        best[index] = draw_with_penalty(decoder.logits(index), rows[index], {prompt.begin(), prompt.end()},
                                        result.tokens, request.repetition_penalty);
      }
      result.tokens.push_back(runtime::require_token(best[index]));
      if (request.keep_logits) {
        const std::vector<float> logits = decoder.logits(index);
        result.logits.insert(result.logits.end(), logits.begin(), logits.end());
      }
      if (request.keep_routes) result.routes.push_back(decoder.routes()[index]);
      const bool stopped = std::ranges::find(request.stop_tokens, best[index]) != request.stop_tokens.end();
      if (stopped || std::ssize(result.tokens) == request.new_tokens) {
        decoder.retire(sequence);
      } else {
        next.push_back({sequence, position, best[index], rows[index].sampling});
      }
    }
    rows = std::move(next);
  }
}

}  // namespace megaloom
