#pragma once

#include <chrono>

#include "db/database.h"
#include "tuner/bench.h"

namespace megaloom {

struct TuneSettings {
  Knobs pinned;
  std::chrono::duration<double> budget;
  int trials = 0;  ///< in all, stored ones included
  unsigned seed = 0;
};

struct TrialCounts {
  int added = 0;
  int reused = 0;
  int failed = 0;
};

/// Searches at one shape, storing each trial as it ends and repeating none that is stored. The finalists are then
/// timed again beside the default, which is what returns unless one of them beats it.
BenchResult tune(Backend& backend, const Workload& workload, const Target& target, Database& database,
                 const TuneSettings& settings, TrialCounts& counts);

}  // namespace megaloom
