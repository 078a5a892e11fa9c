#pragma once

#include "core/ir/plan.h"
#include "profiler/simulator/calibration.h"
#include "profiler/trace/trace.h"

namespace megaloom {

/// Plays a step page by page: loaders share one memory, rings fill and drain, and every event costs a hop. Good for
/// ordering candidates; no substitute for measuring them. `extra_ns` asks what if some tasks computed for longer.
std::vector<trace::Span> simulate(const Plan& plan, const Calibration& card,
                                  const std::map<TaskId, double>& extra_ns = {});

/// The simulated step's microseconds, launch included.
double predict(const Plan& plan, const Calibration& card);

}  // namespace megaloom
