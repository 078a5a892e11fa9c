#include "cli/selection.h"

#include "core/compile.h"
#include "core/support/log.h"
#include "core/support/outputs.h"
#include "workloads/routing_file.h"

namespace megaloom::cli {
namespace {

/// Which knobs there are, and their ranges, depend on the SMs, and inspect lists those of a real GPU.
template <class Planning>
auto plan_on(const runtime::Device& device, const Options& options, const Planning& plan) {
  try {
    return plan();
  } catch (const InputError& error) {
    if (options.device != "emulator" || options.pinned.empty()) throw;
    throw InputError("{}. The emulator has {} SMs, so its knobs can differ from those that inspect lists for a GPU",
                     error.what(), device.workers());
  }
}

}  // namespace

void complete_pins(Options& options, KernelUse use) {
  if (use == KernelUse::kNone || options.device == "reference") return;
  const bool reports_times = use == KernelUse::kTimes || use == KernelUse::kTraces;
  const bool predicts = reports_times && (!options.costs.empty() || !choose_backend(options).target.empty());
  const bool uses_gpus = reports_times ? !predicts : use == KernelUse::kRuns && options.device != "emulator";
  options.pinned = place_ranks(options.workload, {options.ranks, options.devices, uses_gpus, use == KernelUse::kTraces},
                               options.pinned);
  if (const auto devices = options.pinned.find("devices");
      predicts && devices != options.pinned.end() && !devices->second.ends_with(devices->second[0])) {
    notice(fmt::format(
        "predicting for an interconnect with {} GB/s out of each GPU and a latency of {} us; --link changes that",
        options.link.bytes_per_ns, options.link.latency / 1e3));
  }
  if (!options.pins_are_stored) return;
  const Workload workload = select_workload(options);
  const Target target = options.shapes().only_target(workload, open_calibration(options.target).chip());
  options.pinned = compile_leniently(workload.graph, options.pinned, target).changed_knobs();
}

Workload select_workload(const Options& options) {
  Workload workload = open_first_layers(options.workload, options.layers, options.precision);
  int64_t context = options.generation.prompts.empty() ? options.prompt : options.generation.context();
  for (const int asked : options.contexts) context = std::max<int64_t>(context, asked);
  workload.fit_rope(context);
  workload = with_draft(std::move(workload), options.draft);
  check_outputs(options.written, workload.files);
  if (!workload.draft || options.draft.tokens > 0 || options.winners.empty()) return workload;
  Database database(options.winners, Database::Mode::kRead);
  return with_tuned_drafts(database, std::move(workload));
}

void announce_weights(const Workload& workload) {
  for (const std::string& text : workload.notices) notice(text);
}

std::vector<TunedStep> select_winners(const Options& options, const Workload& workload, const std::string& card,
                                      const Target& step) {
  if (options.winners.empty()) return {};
  Database database(options.winners, Database::Mode::kRead);
  const WinnerQuery query = {options.device == "emulator" ? "" : card,
                             step.workers,
                             options.pinned,
                             options.link,
                             step.context,
                             routing_to_text(step.routing, workload.graph.routers)};
  std::vector<TunedStep> winners = find_winners(database, workload, query).steps;
  if (tuned_for(winners, step) == nullptr)
    notice(fmt::format("{} has no winner for a step of {} tokens, which gets the default knobs", options.winners,
                       step.batch));
  return winners;
}

TimedPlans select_plans(const Options& options, const Workload& workload, const Machine& machine, const Target& step) {
  const std::vector<TunedStep> winners = select_winners(options, workload, machine.device, step);
  return {plan_within(machine, workload, options.pinned, step, winners),
          plan_round(workload, options.pinned, step, most_drafts(workload), winners)};
}

std::vector<Plan> select_buckets(const Options& options, const Workload& workload, const runtime::Device& device,
                                 BucketShape shape) {
  shape.drafts = most_drafts(workload);
  const std::vector<TunedStep> winners = select_winners(options, workload, device.name(), shape.decode);
  return plan_on(device, options, [&] { return plan_buckets(workload.graph, options.pinned, shape, winners); });
}

Plan select_program_plan(const Options& options, const Workload& workload, const runtime::Device& device,
                         const Target& step) {
  const std::vector<TunedStep> winners = select_winners(options, workload, device.name(), step);
  return plan_on(device, options, [&] { return plan_step(workload.graph, options.pinned, step, winners); });
}

BackendChoice choose_backend(const Options& options) {
  const BackendChoice asked = {options.target, options.recording, options.link, options.like};
  return options.device.empty() && options.like.empty() && options.executor == "local" ? asked.or_prediction() : asked;
}

std::unique_ptr<Executor> select_executor(const Options& options) {
  if (options.executor == "slurm")
    return run_on_slurm(options.processes, options.database + ".shards", options.sbatch_arguments);
  if (!options.sbatch_arguments.empty()) throw InputError("--sbatch needs --executor slurm");
  return run_locally(options.processes);
}

}  // namespace megaloom::cli
