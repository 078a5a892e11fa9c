#pragma once

#include "profiler/measure/fit.h"

namespace megaloom {

/// Fits each kind of tile that the probes' traces hold, by non-negative least squares on its tasks' own timestamps.
void fit_tiles(Calibration& card, const std::vector<Probe>& probes);

}  // namespace megaloom
