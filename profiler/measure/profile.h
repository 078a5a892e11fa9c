#pragma once

#include "profiler/measure/evaluator.h"

namespace megaloom {

/// Traces some steps of a plan, measured or predicted as the backend is.
trace::Trace profile(Backend& backend, const Workload& workload, const Plan& plan, int steps);

/// Refuses a plan that has no per-SM timeline.
void require_timeline(const Plan& plan);

/// Completes an evaluator's trace, and checks it.
trace::Trace with_provenance(trace::Trace trace, const Machine& machine, const Workload& workload);

}  // namespace megaloom
