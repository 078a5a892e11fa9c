#include "tuner/profile.h"

#include "core/support/error.h"
#include "core/version.h"
#include "profiler/trace/validate.h"
#include "tuner/bench.h"

namespace megaloom {

trace::Trace profile(Backend& backend, const Workload& workload, const Plan& plan, int steps) {
  const double bytes_per_us = backend.bytes_per_us();
  const std::string method = backend.method();
  trace::Trace trace = backend.evaluator(workload, plan)->trace(plan, baselines_of(workload, plan), steps);
  trace::Provenance& origin = trace.provenance;
  origin.workload = workload.name;
  origin.source = backend.source();
  origin.device = backend.device();
  origin.toolchain = backend.toolchain();
  origin.version = version();
  origin.method = method;
  origin.bytes_per_us = bytes_per_us;
  if (const auto contradiction = trace::find_contradiction(trace))
    throw Bug("the trace is unsound: {}", *contradiction);
  return trace;
}

}  // namespace megaloom
