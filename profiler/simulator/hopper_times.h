#pragma once

#include "profiler/simulator/calibration.h"

namespace megaloom {

/// What `calibrate` found on an H100, without its name and memory. The H200 has the same processor.
Calibration hopper_times();

}  // namespace megaloom
