#pragma once

#include "profiler/capture/timer.h"
#include "profiler/trace/trace.h"
#include "validate/checker.h"

namespace megaloom {

/// Records some steps of a plan on the GPU. Throws WrongResult unless the traced kernel gives the very bits of the
/// plain one. With baselines it adds all that CUPTI can, and leaves the timer without it: the counters need it to
/// themselves.
trace::Trace profile_on_gpu(runtime::CudaDevice& device, Timer& timer, Checker& checker, const Plan& plan,
                            const std::vector<Plan>& baselines, int steps);

}  // namespace megaloom
