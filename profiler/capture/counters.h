#pragma once

#include <functional>

#include "profiler/trace/trace.h"

namespace megaloom {

// Hardware counters of the current context's GPU. `step` must run one step to its end, and leave things as it found
// them: it is replayed. Both throw an EnvironmentError where the card or the user's rights do not allow counters.

/// DRAM bytes, the L2 hit rate, and tensor and SM activity, through CUPTI's range profiler.
std::map<std::string, double> read_counters(const std::function<void()>& step);

/// DRAM reads over time, through PM sampling.
std::vector<trace::DramSample> sample_dram(const std::function<void()>& step, double step_us);

}  // namespace megaloom
