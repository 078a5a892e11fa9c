#include "cli/selection.h"

#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "runtime/launcher/cuda_driver.h"
#include "runtime/launcher/error.h"
#include "runtime/session.h"

namespace megaloom::cli {

Workload select_workload(const Options& options) {
  Workload workload = open_workload(options.workload);
  if (options.layers > workload.config.layers()) {
    throw InputError("--layers {} is more than the {} of {}", options.layers, workload.config.layers(), workload.name);
  }
  return options.layers == 0 ? workload : workload.cut(options.layers);
}

void announce_weights(const Workload& workload) {
  for (const std::string& text : workload.notices) notice(text);
}

std::unique_ptr<Backend> select_backend(const Options& options) {
  if (!options.target.empty()) return open_simulator(options.target);
  if (options.device.empty()) {
    try {
      launcher::driver();
    } catch (const launcher::Error&) {
      return open_simulator("h100");
    }
  }
  return open_gpu();
}

std::vector<Target> select_targets(const Options& options, const Workload& workload, int workers) {
  const int usual_context =
      options.prompt > 0 ? options.prompt : static_cast<int>(std::min<int64_t>(128, workload.config.rope.context));
  std::vector<Target> targets;
  for (const int batch : options.batches.empty() ? std::vector{std::max(options.prompt, 1)} : options.batches) {
    for (const int context : options.contexts.empty() ? std::vector{usual_context} : options.contexts) {
      workload.check_context(context);
      if (context < options.prompt) throw InputError("--context {} is shorter than the prompt that ends it", context);
      const Target target = {
          .workers = workers, .batch = batch, .context = context, .sequences = options.prompt > 0 ? 1 : 0};
      if (std::ranges::find(targets, target) == targets.end()) targets.push_back(target);
    }
  }
  return targets;
}

std::vector<Target> select_targets(const Options& options, const Workload& workload, const Backend& backend) {
  std::vector<Target> targets = select_targets(options, workload, backend.workers());
  require_memory(2 * workload.graph.parameters(), backend.free_bytes(), backend.device());
  for (const Target& target : targets) {
    const Plan plan = megaloom::compile(workload.graph, options.pinned, target);
    require_memory(plan.device_bytes(), backend.free_bytes(), backend.device());
  }
  return targets;
}

Target only_one(const std::vector<Target>& targets) {
  if (targets.size() > 1) throw InputError("this command takes one --batch and one --context, not lists");
  return targets.front();
}

}  // namespace megaloom::cli
