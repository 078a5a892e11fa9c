#include "profiler/measure/profile.h"

#include "core/precision_text.h"
#include "core/support/error.h"
#include "core/version.h"
#include "profiler/measure/bench.h"
#include "profiler/trace/file.h"
#include "profiler/trace/trace.h"

namespace megaloom {

void require_timeline(const Plan& plan) {
  if (plan.mode == LaunchMode::kGraph)
    throw InputError("launch=graph has no per-SM timeline; every measured trace holds that baseline's kernels anyway");
}

trace::Trace profile(Backend& backend, const Workload& workload, const Plan& plan, int steps) {
  require_timeline(plan);
  if (std::ssize(plan.tasks) * steps > trace::kMaxRecords)
    throw InputError("--steps {} would pass a trace's limit of {} spans; record fewer", steps, trace::kMaxRecords);
  backend.measure_read_rate();
  const Machine machine = backend.machine();
  return with_provenance(backend.evaluator(workload, plan)->trace(plan, baselines_of(workload, plan), steps), machine,
                         workload);
}

trace::Trace with_provenance(trace::Trace trace, const Machine& machine, const Workload& workload) {
  trace::Provenance& origin = trace.provenance;
  origin.workload = label_of(workload.name, workload.precision);
  origin.argument = workload.argument;
  origin.layers = workload.kept_layers;
  origin.precision = workload.precision;
  origin.source = machine.source;
  origin.device = machine.device;
  origin.toolchain = machine.toolchain;
  origin.version = version();
  origin.method = machine.method;
  origin.bytes_per_us = machine.bytes_per_us * origin.gpus;
  if (const auto contradiction = trace::find_contradiction(trace))
    throw Bug("the trace is unsound: {}", *contradiction);
  return trace;
}

}  // namespace megaloom
