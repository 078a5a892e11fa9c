#include "validate/served_model.h"

#include "core/support/activity.h"
#include "runtime/engine/generate.h"
#include "validate/first_use.h"
#include "validate/package.h"
#include "validate/session.h"
#include "workloads/draft.h"

namespace megaloom {
namespace {

/// Refuses weights that cannot fit before it spends time on compiling.
std::shared_ptr<const Package> compile_package(runtime::Device& device, KernelBuilder build, const Workload& workload,
                                               const std::vector<Plan>& buckets, int sequences) {
  require_memory(buckets.front().resident_bytes({}), device.free_bytes(), device.name());
  auto package = std::make_shared<Package>(build_package(build, workload, buckets, sequences));
  check_first_use(device, build, workload, buckets);
  return package;
}

std::vector<runtime::Device*> devices_of(runtime::Device& first, const Ranks& ranks) {
  std::vector<runtime::Device*> all(ranks.count());
  std::ranges::transform(ranks.devices, all.begin(), [&](int ordinal) { return &first.peer(ordinal); });
  return all;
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

void load_weights(runtime::Model& model, const runtime::WeightProvider& provider) {
  Activity activity("loading the weights", model.ranks() * std::ssize(model.manifest().weights));
  const auto find = [&](const std::string& name) {
    activity.advance();
    return provider.find(name);
  };
  model.load({find, provider.release});
}

ServedModel::ServedModel(runtime::Device& device, KernelBuilder build, const Workload& workload,
                         const std::vector<Plan>& buckets, const runtime::CacheSize& cache)
    : graph_(workload.graph),
      model_(compile_package(device, build, workload, buckets, cache.sequences),
             devices_of(device, buckets.front().ranks), cache) {
  load_weights(model_, provider_of(*workload.weights));
  if (const Workload* drafter = drafter_of(workload)) load_weights(*model_.drafter(), provider_of(*drafter->weights));
}

std::vector<Generated> ServedModel::generate(const GenerationRequest& request) {
  std::vector<Generated> results(request.prompts.size());
  Activity activity("generating on " + model_.device().name(), std::ssize(results) * request.new_tokens);
  const auto keep = [&](std::size_t index, const runtime::Event& event) {
    activity.advance();
    const runtime::Launcher& bucket = engine_.last_bucket();
    Generated& result = results[index];
    result.tokens.push_back(event.token);
    if (request.keep_routes)
      result.routes.push_back(read_routes(model_.device(), bucket, graph_.routers, event.row + 1).back());
    if (request.keep_logits) {
      const auto [address, stride] = bucket.rows(kLogits);
      const int vocabulary = model_.manifest().vocabulary;
      result.logits.resize(result.logits.size() + vocabulary);
      model_.device().download(address + event.row * stride,
                               std::as_writable_bytes(std::span(result.logits).last(vocabulary)));
    }
    return true;
  };
  runtime::generate(engine_, request.for_engine(), keep, request.keep_logits || request.keep_routes ? 1 : ~0U);
  return results;
}

}  // namespace megaloom
