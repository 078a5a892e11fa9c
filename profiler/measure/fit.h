#pragma once

#include "core/ir/plan.h"
#include "profiler/simulator/calibration.h"
#include "profiler/trace/trace.h"

namespace megaloom {

struct Probe {
  Plan plan;
  double measured_us = 0;              ///< without tracing
  std::optional<trace::Trace> traced;  ///< a kernel per operator has no trace
};

/// Fits the simulator to the probes, starting from `card` and staying near it where they say nothing. Each tile's times
/// come from its tasks in the traces, and the rest from what whole operators and steps took.
Calibration fit_calibration(Calibration card, const std::vector<Probe>& probes);

/// The median of the simulator's relative errors on whole steps.
double median_error(const Calibration& card, const std::vector<Probe>& probes);

}  // namespace megaloom
