#pragma once

#include "profiler/measure/evaluator.h"
#include "profiler/simulator/calibration.h"

namespace megaloom {

struct Probe {
  Plan plan;
  double measured_us = 0;
};

/// Fits the simulator's times to the probes by least squares, starting from `card` and staying near it where they
/// say nothing.
Calibration fit_calibration(Calibration card, const std::vector<Probe>& probes);

/// The median of the simulator's relative errors.
double median_error(const Calibration& card, const std::vector<Probe>& probes);

struct Calibrated {
  Calibration card;
  std::vector<Probe> probes;
};

/// Times small models under knobs that each lean on another of the simulator's times, and fits those. The result is
/// kept for later tunes on this kind of GPU.
Calibrated calibrate(Backend& gpu);

}  // namespace megaloom
