#pragma once

#include "profiler/measure/evaluator.h"
#include "profiler/measure/fit.h"

namespace megaloom {

struct Calibrated {
  Calibration card;
  std::vector<Probe> probes;
};

/// Traces small models, under knobs that each lean on another of the simulator's times.
std::vector<Probe> run_probes(Backend& gpu);

/// Fits the simulator to those. The result is kept for later tunes on this kind of GPU.
Calibrated calibrate(Backend& gpu);

}  // namespace megaloom
