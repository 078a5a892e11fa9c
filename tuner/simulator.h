#pragma once

#include "core/ir/plan.h"
#include "tuner/calibration.h"

namespace megaloom {

/// Predicts a step's microseconds by playing the plan page by page: loaders share one memory, rings fill and drain,
/// and every event costs a hop. Good for ordering candidates; no substitute for measuring them.
double simulate(const Plan& plan, const Calibration& card);

}  // namespace megaloom
