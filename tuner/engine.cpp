#include "tuner/engine.h"

#include <thread>

#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/parallel.h"

namespace megaloom {
namespace {

Plan compile_leniently(const Graph& graph, const Knobs& pinned, const Target& target) {
  Knobs taken = target.sequence_count() < target.batch ? Knobs{{"tiles", "wgmma"}} : Knobs{};
  Plan plan = compile(graph, taken, target);
  for (const auto& pin : pinned) {
    Knobs more = taken;
    more.insert(pin);
    try {
      plan = compile(graph, more, target);
      taken = more;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the other family's knob
    }
  }
  return plan;
}

}  // namespace

EngineShape shape_for(const GenerationRequest& request, int chunk) {
  int64_t tokens = 0;
  for (const std::vector<int>& prompt : request.prompts) tokens += std::ssize(prompt);
  const int sequences = static_cast<int>(std::min<int64_t>(std::ssize(request.prompts), kMaxSequences));
  const bool has_chunks = tokens > std::ssize(request.prompts);
  return {{sequences, static_cast<int>(request.context())},
          has_chunks ? static_cast<int>(std::clamp<int64_t>(chunk, 2, tokens)) : 1};
}

std::vector<Plan> plan_buckets(const Graph& graph, const Knobs& pinned, const EngineShape& shape, int workers) {
  const int sequences = shape.cache.sequences;
  const auto target_of = [&](int tokens) {
    return Target{
        .workers = workers, .batch = tokens, .context = shape.cache.context, .sequences = std::min(tokens, sequences)};
  };
  const int largest = shape.chunk > 1 ? std::max({shape.chunk, sequences, kMaxNarrowBatch + 1}) : sequences;
  std::vector<int> sizes = {1, 4, kMaxNarrowBatch, 64, 128, 256};
  std::erase_if(sizes, [&](int size) { return size >= (size <= kMaxNarrowBatch ? sequences : largest); });
  sizes.insert(sizes.end(), {sequences, largest});
  std::ranges::sort(sizes);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());

  std::vector<Plan> plans(sizes.size());
  parallel_for(std::ssize(sizes), [&](int64_t index) {
    const Target target = target_of(sizes[index]);
    plans[index] =
        sizes[index] == sequences ? compile(graph, pinned, target) : compile_leniently(graph, pinned, target);
  });
  return plans;
}

int64_t engine_bytes(const std::vector<Plan>& buckets, const launcher::CacheSize& cache) {
  const MemoryLayout& memory = buckets.front().memory;
  const int page_tokens = buckets.front().kv_page_tokens;
  int64_t bytes = memory.weight_bytes + cache.pages(page_tokens) * page_tokens * memory.cache_bytes_per_token;
  for (const Plan& plan : buckets) bytes += plan.activation_bytes();
  return bytes;
}

void fit_cache(launcher::CacheSize& cache, const std::vector<Plan>& buckets, int64_t free_bytes) {
  const int64_t excess = engine_bytes(buckets, cache) - free_bytes / 20 * 19;
  if (excess <= 0) return;
  const Plan& plan = buckets.front();
  const int64_t tokens = cache.pages(plan.kv_page_tokens) * plan.kv_page_tokens;
  cache.tokens = std::max<int64_t>(tokens - ceil_div(excess, plan.memory.cache_bytes_per_token), cache.context);
}

Engine::Engine(launcher::Device& device, KernelBuilder build, const Workload& workload,
               const std::vector<Plan>& buckets, const launcher::CacheSize& cache)
    : device_(device), vocabulary_(workload.config.vocabulary) {
  std::vector<Kernel> kernels(buckets.size());
  parallel_for(std::ssize(buckets), [&](int64_t index) { kernels[index] = build(buckets[index]); });
  residence_ = std::make_unique<Residence>(device, kernels.front(), *workload.weights, cache);
  std::vector<launcher::Launcher*> launchers;
  for (Kernel& kernel : kernels) {
    sessions_.push_back(std::make_unique<Session>(*residence_, workload.graph, std::move(kernel)));
    launchers.push_back(&sessions_.back()->launcher());
  }
  server_ = std::make_unique<launcher::Server>(device, residence_->cache(), launchers, static_cast<int>(vocabulary_),
                                               workload.config.stop_tokens);
}

std::vector<Generated> Engine::generate(const GenerationRequest& request) {
  std::map<launcher::Server::RequestId, std::size_t> index_of;
  for (std::size_t index = 0; index < request.prompts.size(); ++index) {
    index_of[server_->submit({fmt::format("prompt {}", index + 1), request.prompts[index], request.new_tokens,
                              to_abi(request.sampling_of(index), 0), request.stop_tokens.empty()})] = index;
  }
  std::vector<Generated> results(request.prompts.size());
  const auto keep = [&](const launcher::Server::Output& output) {
    Generated& result = results[index_of.at(output.request)];
    result.tokens.push_back(require_token(output.token));
    if (!request.keep_logits) return;
    const auto [address, stride] = server_->logits();
    result.logits.resize(result.logits.size() + vocabulary_);
    device_.download(address + output.row * stride, std::as_writable_bytes(std::span(result.logits).last(vocabulary_)));
  };
  while (server_->busy()) {
    server_->poll(keep, request.keep_logits ? 1 : ~0U);
    std::this_thread::yield();
  }
  return results;
}

}  // namespace megaloom
