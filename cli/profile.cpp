#include "profiler/measure/profile.h"

#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/outputs.h"
#include "profiler/trace/export.h"
#include "profiler/trace/file.h"

namespace megaloom::cli {
namespace {

trace::Trace record(const Options& options) {
  const Workload workload = select_workload(options);
  const std::unique_ptr<Backend> backend = choose_backend(options).open();
  const Machine machine = backend->machine();
  const Plan plan = select_plan(options, workload, machine, options.shapes().only_target(workload, machine.workers));
  announce_source(options, machine);
  announce_weights(workload);
  return megaloom::profile(*backend, workload, plan, options.steps);
}

trace::Trace open(const Options& options) {
  if (!trace::is_trace_file(options.workload)) return record(options);
  if (!options.pinned.empty() || !options.batches.empty() || !options.contexts.empty() || options.layers != 0 ||
      options.precision != Precision() || options.prompt != 0 || !options.routing.empty() || options.steps != 1 ||
      !options.device.empty() || !options.target.empty() || !options.winners.empty()) {
    throw InputError("{}: a recorded trace has its own shape, precision, knobs, steps and device; drop those flags",
                     options.workload);
  }
  return trace::load(options.workload);
}

}  // namespace

void profile(const Options& options) {
  const std::optional<trace::Trace> other =
      options.diff.empty() ? std::nullopt : std::optional(trace::load(options.diff));
  const trace::Trace trace = open(options);
  for (const std::string& text : trace.notices) notice(text);
  if (!options.output.empty()) trace::save(trace, options.output);
  if (!options.perfetto.empty()) write_output(options.perfetto, trace::to_perfetto(trace));
  if (!options.csv.empty()) write_output(options.csv, trace::to_csv(trace));

  if (!options.json) return other ? print_difference(*other, trace) : print_profile(trace);
  Json report = profile_to_json(trace);
  if (other) report["diff"] = difference_to_json(*other, trace);
  print_json(report);
}

}  // namespace megaloom::cli
