#pragma once

#include "core/ir/plan.h"
#include "profiler/simulator/calibration.h"
#include "profiler/simulator/costs.h"

namespace megaloom {

/// Plays a step page by page: loaders share one memory, rings fill and drain, and every event costs a hop. Good for
/// ordering candidates; no substitute for measuring them.
std::vector<trace::Span> simulate(const Plan& plan, const Calibration& card, const Costs& costs = {});

/// The simulated step's microseconds, launch included.
double predict(const Plan& plan, const Calibration& card);

}  // namespace megaloom
