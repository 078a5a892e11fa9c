#include "profiler/measure/engine.h"

#include <thread>

#include "core/support/error.h"
#include "core/support/parallel.h"

namespace megaloom {

EngineShape shape_for(const GenerationRequest& request, int chunk) {
  int64_t tokens = 0;
  for (const std::vector<int>& prompt : request.prompts) tokens += std::ssize(prompt);
  const int sequences = static_cast<int>(std::min<int64_t>(std::ssize(request.prompts), kMaxSequences));
  const bool has_chunks = tokens > std::ssize(request.prompts);
  return {{sequences, static_cast<int>(request.context())},
          has_chunks ? static_cast<int>(std::clamp<int64_t>(chunk, 2, tokens)) : 1};
}

void fit_cache(runtime::CacheSize& cache, const std::vector<Plan>& plans, const runtime::Device& device) {
  const Plan& first = plans.front();
  const auto needed = [&] {
    int64_t bytes = first.resident_bytes(cache.pages(first.kv_page_tokens));
    for (const Plan& plan : plans) bytes += plan.activation_bytes();
    return bytes;
  };
  if (const int64_t excess = needed() - device.free_bytes() / 20 * 19; excess > 0 && cache.tokens == 0) {
    const int64_t tokens = cache.pages(first.kv_page_tokens) * first.kv_page_tokens;
    cache.tokens = std::max<int64_t>(tokens - ceil_div(excess, first.memory.cache_bytes_per_token), cache.context);
  }
  require_memory(needed(), device.free_bytes(), device.name());
}

Engine::Engine(runtime::Device& device, KernelBuilder build, const Workload& workload, const std::vector<Plan>& buckets,
               const runtime::CacheSize& cache)
    : device_(device), graph_(workload.graph), vocabulary_(workload.config.vocabulary) {
  std::vector<Kernel> kernels(buckets.size());
  parallel_for(std::ssize(buckets), [&](int64_t index) { kernels[index] = build(buckets[index]); });
  residence_ = std::make_unique<Residence>(device, kernels.front(), *workload.weights, cache);
  std::vector<runtime::Launcher*> launchers;
  for (Kernel& kernel : kernels) {
    sessions_.push_back(std::make_unique<Session>(*residence_, workload.graph, std::move(kernel)));
    launchers.push_back(&sessions_.back()->launcher());
  }
  server_ = std::make_unique<runtime::Server>(device, residence_->cache().view(), launchers,
                                              static_cast<int>(vocabulary_), workload.config.stop_tokens);
}

std::vector<Generated> Engine::generate(const GenerationRequest& request) {
  std::map<runtime::Server::RequestId, std::size_t> index_of;
  for (std::size_t index = 0; index < request.prompts.size(); ++index) {
    index_of[server_->submit({fmt::format("prompt {}", index + 1), request.prompts[index], request.new_tokens,
                              to_abi(request.sampling_of(index), 0), request.stop_tokens.empty()})] = index;
  }
  std::vector<Generated> results(request.prompts.size());
  const auto keep = [&](const runtime::Server::Output& output) {
    Generated& result = results[index_of.at(output.request)];
    result.tokens.push_back(require_token(output.token));
    if (request.keep_routes) {
      const auto rows_of = [this](const Router& router) { return server_->rows(graph_[router.chosen].name); };
      result.routes.push_back(read_routes(device_, graph_.routers, output.row + 1, rows_of).back());
    }
    if (!request.keep_logits) return;
    const auto [address, stride] = server_->rows(kLogits);
    result.logits.resize(result.logits.size() + vocabulary_);
    device_.download(address + output.row * stride, std::as_writable_bytes(std::span(result.logits).last(vocabulary_)));
  };
  while (server_->busy()) {
    server_->poll(keep, request.keep_logits || request.keep_routes ? 1 : ~0U);
    std::this_thread::yield();
  }
  return results;
}

}  // namespace megaloom
