#pragma once

// A round of speculative decoding in which every sequence gets all the drafts that it may.

#include <optional>

#include "profiler/measure/evaluator.h"

namespace megaloom {

/// Each of the drafter's steps is timed as its first, which has the most rows. Microseconds.
struct RoundTimes {
  int drafts = 0;  ///< of a sequence; none if the batch leaves no room
  double check_us = 0;
  double drafting_us = 0;  ///< for all of them

  [[nodiscard]] double round_us() const { return check_us + drafting_us; }
};

// `plain` is the plan for the same batch without drafts.
RoundTimes time_round(Backend& backend, const Workload& workload, const Plan& plain);
trace::Trace profile_round(Backend& backend, const Workload& workload, const Plan& plain, int steps);

}  // namespace megaloom
