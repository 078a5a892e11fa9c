#include "runtime/bundle/generate.h"

#include <algorithm>
#include <thread>

#include "manifest/error.h"
#include "runtime/bundle/host_loop.h"

namespace megaloom::bundle {
namespace {

void serve_on_device(Model& model, std::vector<runtime::Server::Request> requests, const TokenObserver& goes_on) {
  std::int64_t longest = 1;
  for (const runtime::Server::Request& request : requests)
    longest = std::max(longest, std::ssize(request.prompt) + request.new_tokens);
  runtime::CacheView cache = model.cache();
  cache.context = static_cast<int>(std::min<std::int64_t>(cache.context, longest));  // which sizes the pinned prompts
  std::vector<runtime::Launcher*> buckets(model.buckets().size());
  std::ranges::transform(model.buckets(), buckets.begin(),
                         [](const runtime::Team& one) { return one.ranks().front(); });
  runtime::Server server(model.device(), cache, buckets, model.description().vocabulary,
                         model.description().stop_tokens);
  for (runtime::Server::Request& request : requests) server.submit(std::move(request));

  std::vector<bool> has_ended(requests.size());
  const auto deliver = [&](const runtime::Server::Output& output) {
    const bool has_token = output.token >= 0 || output.finish == abi::kNoLogits;
    if (!has_token || has_ended[output.request] || goes_on(static_cast<int>(output.request), output.token)) return;
    has_ended[output.request] = true;
    server.cancel(output.request);
  };
  while (server.busy()) {
    server.poll(deliver);
    std::this_thread::yield();
  }
}

}  // namespace

void generate(Model& model, std::span<bundle_request> requests, const TokenObserver& goes_on) {
  model.require_ready(false);
  std::vector<runtime::Server::Request> submitted;
  for (bundle_request& request : requests) {
    const std::string name = "request " + std::to_string(submitted.size());
    require(request.prompt != nullptr && request.new_tokens != nullptr && request.prompt_length > 0, name,
            " needs a prompt, and room for its new tokens");
    submitted.push_back({name,
                         {request.prompt, request.prompt + request.prompt_length},
                         request.max_new_tokens,
                         to_abi(request.sampling),
                         request.ignores_eos != 0});
    request.new_token_count = 0;
  }
  const auto keep = [&](int index, int token) {
    if (token < 0) throw std::runtime_error("every logit of a step is NaN; do the weights hold NaNs or infinities?");
    requests[index].new_tokens[requests[index].new_token_count++] = token;
    return goes_on(index, token);
  };
  if (model.buckets().front().ranks().size() > 1) return serve_on_host(model, submitted, keep);
  serve_on_device(model, std::move(submitted), keep);
}

}  // namespace megaloom::bundle
