#include "workloads/shapes.h"

#include "core/support/error.h"
#include "core/support/text.h"
#include "workloads/models/presets.h"
#include "workloads/routing_file.h"

namespace megaloom {

Workload open_first_layers(const std::string& name, int layers, const Precision& precision) {
  Workload workload = open_workload(name);
  apply(workload.precision = precision, workload.graph);
  if (layers <= 0) return workload;
  if (workload.is_graph_file) throw InputError("--layers cannot cut a graph file; edit its nodes");
  if (layers > workload.config.layers())
    throw InputError("--layers {} is more than the {} of {}", layers, workload.config.layers(), workload.name);
  return workload.cut(layers);
}

void require_decoder(const Workload& workload, const char* asker) {
  if (!workload.graph.has_cache())
    throw InputError("{} needs a whole language model, and {} samples no tokens", asker, workload.name);
}

std::vector<Target> StepShapes::targets(const Workload& workload, const Chip& chip) const {
  const int usual_context =
      prompt > 0 ? prompt : static_cast<int>(std::min<int64_t>(128, workload.config.rope.context));
  if (prompt > 0 || !contexts.empty()) require_decoder(workload, prompt > 0 ? "--prompt" : "--context");
  Target target = {.workers = chip.workers,
                   .arch = chip.arch,
                   .sequences = prompt > 0 ? 1 : 0,
                   .routing = routing.empty() ? Routing{} : open_routing(routing, workload.graph.routers)};
  std::vector<Target> all;
  for (const int batch : batches.empty() ? std::vector{std::max(prompt, 1)} : batches) {
    for (const int context : contexts.empty() ? std::vector{usual_context} : contexts) {
      workload.check_context(context);
      if (context < prompt) throw InputError("--context {} is shorter than the prompt that ends it", context);
      std::tie(target.batch, target.context) = std::pair(batch, context);
      if (std::ranges::find(all, target) == all.end()) all.push_back(target);
    }
  }
  return all;
}

Target StepShapes::only_target(const Workload& workload, const Chip& chip) const {
  const std::vector<Target> all = targets(workload, chip);
  if (all.size() > 1) throw InputError("this command takes one --batch and one --context, not lists");
  return all.front();
}

int least_ranks(const std::string& name) {
  const auto preset = std::ranges::find(presets(), lower_case(name), &Preset::name);
  const bool is_collective =
      preset != presets().end() && (preset->part == Preset::Part::kUp || preset->part == Preset::Part::kDown);
  return is_collective ? 2 : 1;
}

}  // namespace megaloom
