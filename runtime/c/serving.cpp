// The calls that serve requests.

#include <algorithm>
#include <chrono>
#include <thread>

#include "runtime/c/handles.h"
#include "runtime/engine/generate.h"

namespace {

using namespace megaloom;
using namespace megaloom::runtime;

static_assert(MEGALOOM_MAX_TOP_LOGPROBS == megaloom::abi::kMostTopLogprobs &&
              int{MEGALOOM_FINISH_FAILED} == int{megaloom::abi::kFailed});

template <class Value>
std::vector<Value> list_of(const Value* values, int32_t count, const char* name) {
  require(count == 0 || (count > 0 && values != nullptr), name, " is null, or its count is negative");
  return {values, values + count};
}

}  // namespace

Request megaloom::runtime::request_of(const megaloom_submission& given) {
  using enum Request::Logprobs;
  Request request = {.name = "the request",
                     .prompt = list_of(given.prompt, given.prompt_length, "prompt"),
                     .new_tokens = given.max_new_tokens,
                     .ignores_eos = given.ignores_eos != 0,
                     .sampling = to_abi(given.sampling),
                     .min_p = given.min_p,
                     .presence_penalty = given.presence_penalty,
                     .frequency_penalty = given.frequency_penalty,
                     .stop_tokens = list_of(given.stop_tokens, given.stop_token_count, "stop_tokens"),
                     .logprobs = given.prompt_logprobs != 0 ? kOfPromptToo : (given.logprobs != 0 ? kOfOutput : kNone),
                     .top_logprobs = given.top_logprobs,
                     .shares_prefix = given.skips_prefix_cache == 0};
  if (given.repetition_penalty != 0) request.repetition_penalty = given.repetition_penalty;
  for (const auto& [token, bias] : list_of(given.logit_biases, given.logit_bias_count, "logit_biases"))
    require(request.logit_bias.emplace(token, bias).second, "token ", token, " has two biases");
  return request;
}

megaloom_event megaloom::runtime::to_c(const Event& event) {
  megaloom_event own = {.request = event.request,
                        .token = event.token,
                        .position = event.position,
                        .is_prompt = event.is_prompt,
                        .finish = static_cast<int32_t>(event.finish),
                        .cached_tokens = event.cached_tokens};
  if (!event.logprobs) return own;
  own.logprob = event.logprobs->chosen;
  own.top_count = event.top_logprobs;
  std::copy_n(event.logprobs->top_tokens, own.top_count, own.top_tokens);
  std::copy_n(event.logprobs->top, own.top_count, own.top_logprobs);
  return own;
}

megaloom_statistics megaloom::runtime::to_c(const Statistics& statistics) {
  const auto [running, waiting, pages, free_pages, cached_pages, preemptions, cached_tokens, drafted, accepted,
              launches] = statistics;
  return {running, waiting, pages, free_pages, cached_pages, preemptions, cached_tokens, drafted, accepted};
}

megaloom_status megaloom_submit(megaloom_model* model, const megaloom_submission* submission, int64_t* request,
                                megaloom_error* error) {
  return guarded(error, [&] {
    require(model != nullptr && submission != nullptr && request != nullptr, "model, submission or request is null");
    *request = model->engine->submit(request_of(*submission));
  });
}

megaloom_status megaloom_cancel(megaloom_model* model, int64_t request, megaloom_error* error) {
  return guarded(error, [&] {
    require(model != nullptr, "model is null");
    model->engine->cancel(request);
  });
}

megaloom_status megaloom_poll(megaloom_model* model, megaloom_event* events, int32_t capacity, int32_t* count,
                              int32_t wait_us, const megaloom_stream* streams, megaloom_error* error) {
  return guarded(error, [&] {
    require(model != nullptr && events != nullptr && count != nullptr && capacity > 0,
            "model, events or count is null, or capacity is 0");
    *count = 0;
    Engine& engine = *model->engine;
    if (!engine.is_launched()) model->borrow_streams(streams);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(wait_us);
    while (true) {
      for (const Event& event : engine.poll({.most_events = static_cast<std::size_t>(capacity)}))
        events[(*count)++] = to_c(event);
      if (*count > 0 || std::chrono::steady_clock::now() >= deadline) return;
      // A sleep takes longer than a short step may spare.
      engine.is_busy() ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
  });
}

megaloom_status megaloom_get_statistics(megaloom_model* model, megaloom_statistics* statistics, megaloom_error* error) {
  return guarded(error, [&] {
    require(model != nullptr && statistics != nullptr, "model or statistics is null");
    *statistics = to_c(model->engine->statistics());
  });
}

megaloom_status megaloom_generate(megaloom_model* model, megaloom_request* requests, int32_t count,
                                  megaloom_on_token on_token, void* user, const megaloom_stream* streams,
                                  megaloom_error* error) {
  return exclusively(model, streams, error, [&](Model& /*own*/) {
    require(requests != nullptr && count > 0, "requests is null or empty");
    std::vector<Request> all;
    for (megaloom_request& given : std::span(requests, count)) {
      const std::string name = concat("request ", all.size());
      require(given.prompt != nullptr && given.new_tokens != nullptr && given.prompt_length > 0, name,
              " needs a prompt, and room for its new tokens");
      all.push_back(
          request_of({given.prompt, given.prompt_length, given.max_new_tokens, given.ignores_eos, given.sampling}));
      all.back().name = name;
      given.new_token_count = 0;
    }
    generate(*model->engine, std::move(all), [&](std::size_t index, const Event& event) {
      requests[index].new_tokens[requests[index].new_token_count++] = event.token;
      return on_token == nullptr || on_token(user, static_cast<int32_t>(index), event.token) == 0;
    });
  });
}
