#pragma once

#include "tuner/standings.h"

namespace megaloom {

/// Times the fastest trials again, side by side with the incumbent, the space's start and the baselines. A finalist
/// that fails now loses its trial, and the final is held again. `start_name` is the start's among the baselines.
BenchResult hold_final(Executor& executor, Standings& standings, const SearchSpace& space, const Workload& workload,
                       double bytes_per_us, const char* start_name);

/// Whether a final's winner may replace a stored winner that lies outside its space. True if there is none.
bool beats_outsider(Executor& executor, const Standings& standings, const BenchResult& winner);

}  // namespace megaloom
