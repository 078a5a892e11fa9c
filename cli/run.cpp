#include <fmt/core.h>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/compile.h"
#include "core/reference/reference.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "runtime/emulator/emulated_device.h"
#include "runtime/generate.h"
#include "runtime/launcher/cuda_device.h"
#include "tuner/kernels.h"
#include "workloads/safetensors.h"

namespace megaloom::cli {
namespace {

std::vector<Generated> run_reference(const Workload& workload, const GenerationRequest& request) {
  // It keeps no weights, but would read a model that is larger than memory from disk at every step.
  require_memory(2 * workload.graph.parameters(), emulator::make_device()->free_bytes(), "this machine");
  announce_weights(workload);
  Reference reference(workload.graph, *workload.weights);
  return generate(reference, kMaxBatch, request);
}

std::vector<Generated> run_kernel(launcher::Device& device, KernelBuilder build, const Workload& workload,
                                  const Knobs& pinned, const GenerationRequest& request) {
  const Target target = {.workers = device.workers(),
                         .batch = std::min(static_cast<int>(request.prompts.size()), kMaxBatch),
                         .context = static_cast<int>(request.context())};
  const Plan plan = megaloom::compile(workload.graph, pinned, target);
  require_memory(plan.device_bytes(), device.free_bytes(), device.name());
  announce_weights(workload);
  const Kernel kernel = build(plan);
  Residence residence(device, kernel, *workload.weights, target.batch, target.context);
  Session session(residence, workload.graph, kernel);
  return generate(session, target.batch, request);
}

void write_logits(const std::string& path, const std::vector<Generated>& results, int64_t vocabulary) {
  std::map<std::string, TensorEntry> tensors;
  for (const Generated& result : results) {
    const std::string name = fmt::format("logits.{}", tensors.size());
    tensors[name] = {"F32", {std::ssize(result.tokens), vocabulary}, std::as_bytes(std::span(result.logits))};
  }
  write_safetensors(path, tensors);
}

}  // namespace

void run(const Options& options) {
  const Workload workload = select_workload(options);
  const GenerationRequest request = {options.prompts, options.new_tokens,
                                     options.ignore_eos ? std::vector<int>() : workload.config.stop_tokens,
                                     !options.logits.empty()};
  request.validate(workload.config.vocabulary, workload.config.rope.context);
  if (request.keep_logits) require_writable(options.logits);

  std::vector<Generated> results;
  if (options.device == "reference") {
    results = run_reference(workload, request);
  } else if (options.device == "emulator") {
    results = run_kernel(*emulator::make_device(), build_for_emulator, workload, options.pinned, request);
  } else {
    launcher::CudaDevice gpu;
    results = run_kernel(gpu, build_for_gpu, workload, options.pinned, request);
  }

  if (request.keep_logits) write_logits(options.logits, results, workload.config.vocabulary);
  Json tokens = Json::array();
  for (const Generated& result : results) {
    tokens.push_back(result.tokens);
    if (!options.json) fmt::print("{}\n", join(result.tokens, ","));
  }
  if (options.json) print_json({{"tokens", tokens}});
}

}  // namespace megaloom::cli
