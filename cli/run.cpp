#include <fmt/core.h>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/reference/reference.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "validate/generate.h"
#include "validate/served_model.h"
#include "workloads/checkpoint/safetensors.h"
#include "workloads/routing_file.h"

namespace megaloom::cli {
namespace {

std::vector<Generated> run_reference(const Workload& workload, const GenerationRequest& request) {
  announce_weights(workload);
  Reference reference(workload.graph, *workload.weights);
  return generate(reference, kMaxSequences, request);
}

std::vector<Generated> run_kernel(runtime::Device& device, KernelBuilder build, const Workload& workload,
                                  const Options& options, const GenerationRequest& request,
                                  runtime::Statistics& statistics) {
  EngineShape shape = shape_for(request, options.chunk);
  shape.cache.tokens = options.kv_tokens;
  const std::vector<Plan> buckets = select_buckets(options, workload, device, shape.buckets(device.chip()));
  ServedModel model(device, build, workload, buckets, shape.cache);
  announce_weights(workload);
  std::vector<Generated> results = model.generate(request);
  statistics = model.engine().statistics();
  return results;
}

void write_logits(const std::string& path, const std::vector<Generated>& results, int64_t vocabulary) {
  std::map<std::string, TensorEntry> tensors;
  for (const Generated& result : results) {
    const std::string name = fmt::format("logits.{}", tensors.size());
    tensors[name] = {"F32", {std::ssize(result.tokens), vocabulary}, std::as_bytes(std::span(result.logits))};
  }
  write_safetensors(path, tensors);
}

/// Step by step, so that a batch drawn from the file mixes the sequences as a running one does.
void write_routing(const std::string& path, const std::vector<Generated>& results, const Router& router) {
  std::multimap<std::size_t, const std::vector<int>*> by_step;
  for (const Generated& result : results) {
    for (std::size_t step = 0; step < result.routes.size(); ++step) by_step.emplace(step, &result.routes[step]);
  }
  std::vector<std::vector<int>> routes;
  routes.reserve(by_step.size());
  for (const auto& [step, route] : by_step) routes.push_back(*route);
  write_file(path, routes_to_json(routes, router));
}

void run_language_model(const Options& options, const Workload& workload) {
  if (options.generation.prompts.empty() || !options.inputs.empty() || !options.outputs.empty())
    throw InputError("a language model needs --prompt-ids or --prompts, and takes no --inputs or --outputs");
  workload.check_generation();
  GenerationRequest request = options.generation;
  if (!options.ignore_eos) request.stop_tokens = workload.config.stop_tokens;
  request.keep_logits = !options.logits.empty();
  request.keep_routes = !options.saved_routing.empty();
  request.repetition_penalty = options.repetition_penalty.value_or(workload.config.repetition_penalty);
  request.validate(workload.config.vocabulary, workload.config.rope.context);
  if (request.keep_routes && workload.graph.routers.empty())
    throw InputError("--save-routing needs a model with experts, and this one has none");

  // The reference keeps no weights, but would read a model that is larger than memory from disk at every step.
  const std::optional<Runner> runner = open_runner(options.device, 2 * workload.graph.parameters(), options.like);
  runtime::Statistics statistics;
  const std::vector<Generated> results =
      runner ? run_kernel(*runner->device, runner->build, workload, options, request, statistics)
             : run_reference(workload, request);

  if (request.keep_logits) write_logits(options.logits, results, workload.config.vocabulary);
  if (request.keep_routes) write_routing(options.saved_routing, results, workload.graph.routers.front());
  Json report = {{"tokens", Json::array()}};
  int64_t new_tokens = 0;
  for (const Generated& result : results) {
    report["tokens"].push_back(result.tokens);
    new_tokens += std::ssize(result.tokens);
    if (!options.json) fmt::print("{}\n", join(result.tokens, ","));
  }
  const Acceptance acceptance = {new_tokens, statistics.drafted_tokens, statistics.accepted_tokens};
  if (workload.draft) report.update(acceptance.to_json());
  if (options.json) return print_json(report);
  if (workload.draft) notice(acceptance.text());
}

}  // namespace

void run(const Options& options) {
  const Workload workload = select_workload(options);
  if (options.device == "reference" && (!options.pinned.empty() || !options.winners.empty() || !options.like.empty()))
    throw InputError("the reference has no knobs and no card; drop --set, --db and --like");
  if (options.device == "reference" && workload.draft)
    throw InputError("the reference does not speculate; drop --draft");
  (workload.graph.is_decoder() ? run_language_model : run_program)(options, workload);
}

}  // namespace megaloom::cli
