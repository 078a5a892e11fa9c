#pragma once

#include "profiler/capture/timer.h"

namespace megaloom {

/// Bytes per microsecond at which all SMs together stream from memory.
double measure_read_rate(runtime::Device& device, Timer& timer);

/// Nanoseconds from one value of the in-kernel clock to the next.
std::int64_t measure_clock_step(runtime::Device& device);

}  // namespace megaloom
