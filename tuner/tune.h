#pragma once

#include "db/studies/study.h"
#include "profiler/measure/bench.h"
#include "tuner/draft_lengths.h"
#include "tuner/search/space.h"
#include "tuner/trials/executor.h"

namespace megaloom {

enum class Strategy : std::uint8_t { kGuided, kRandom, kExhaustive };

struct TuneSettings {
  BackendChoice backend;
  Knobs pinned;
  Varied varied;
  Strategy strategy = Strategy::kGuided;
  std::optional<std::chrono::duration<double>> budget;
  std::chrono::steady_clock::time_point began;  ///< from when the budget counts
  int64_t trials = 0;                           ///< in all, stored ones included; 0 for as many as the budget allows
  unsigned seed = 0;
  std::vector<double> weights;  ///< of the shapes, which share the budget and the trials by them; none for equal ones
  DraftSettings draft;
};

/// What the simulator takes that machine for.
Calibration card_of(const BackendChoice& backend, const Machine& machine);

struct TrialCounts {
  int added = 0;
  int reused = 0;
  int failed = 0;
};

struct TuneProgress {
  TrialCounts counts;
  std::vector<BenchResult> best;  ///< of each shape so far
  std::vector<DraftTimes> drafts;

  [[nodiscard]] double weighted_us() const;
};

/// Searches at each shape, storing each trial as it ends and repeating none that is stored. A shape's finalists are
/// then timed again beside the default and the incumbent, and the plainest of the fastest wins. `observe` is told
/// whenever the progress changes, and last of the winners. With a drafter, each shape first gets its draft length.
void tune(Executor& executor, const Machine& machine, const Workload& workload, const std::vector<Target>& targets,
          const std::string& database, const TuneSettings& settings,
          const std::function<void(const TuneProgress&)>& observe);

}  // namespace megaloom
