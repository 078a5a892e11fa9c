#pragma once

#include "tuner/evaluator.h"

namespace megaloom {

/// Traces some steps of a plan, measured or predicted as the backend is.
trace::Trace profile(Backend& backend, const Workload& workload, const Plan& plan, int steps);

}  // namespace megaloom
