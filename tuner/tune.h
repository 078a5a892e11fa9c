#pragma once

#include "db/studies/study.h"
#include "profiler/measure/bench.h"
#include "tuner/search/space.h"
#include "tuner/trials/executor.h"

namespace megaloom {

enum class Strategy : std::uint8_t { kGuided, kRandom, kExhaustive };

/// One shape's part in a tune.
struct TuneSettings {
  Origin origin;
  BackendChoice backend;
  Knobs pinned;
  Varied varied;
  Strategy strategy = Strategy::kGuided;
  std::chrono::duration<double> budget{};
  int64_t trials = 0;  ///< in all, stored ones included
  unsigned seed = 0;
};

struct TrialCounts {
  int added = 0;
  int reused = 0;
  int failed = 0;
};

/// Told of the fastest trial so far, whenever that or the counts change.
using TuneObserver = std::function<void(const TrialCounts&, const std::optional<BenchResult>&)>;

/// Searches at one shape, storing each trial as it ends and repeating none that is stored. The finalists are then
/// timed again beside the default and the incumbent, which stays unless one of them is clearly faster.
BenchResult tune(Executor& executor, const Machine& machine, const Workload& workload, const Target& target,
                 Database& database, const TuneSettings& settings, const TuneObserver& observe);

}  // namespace megaloom
