#pragma once

// A round of speculative decoding in which every sequence gets all the drafts that it may.

#include <functional>
#include <optional>

#include "codegen/buckets.h"
#include "profiler/measure/evaluator.h"

namespace megaloom {

struct RoundPlans {
  int drafts = 0;  ///< of a sequence
  Plan check;
  /// Unless it drafts by lookup. The drafter's first step has the most rows, and stands for all of them.
  std::optional<Plan> first_draft;
};

/// Microseconds.
struct RoundTimes {
  int drafts = 0;  ///< none if the batch leaves no room
  double check_us = 0;
  double drafting_us = 0;  ///< for all of them

  [[nodiscard]] double round_us() const { return check_us + drafting_us; }
};

/// With as many of `most_drafts` as the batch has room for; none if that is none.
std::optional<RoundPlans> plan_round(const Workload& workload, const Knobs& pinned, const Target& batch,
                                     int most_drafts, const std::vector<TunedStep>& tuned = {});

RoundTimes time_round(const RoundPlans& round, const std::function<double(const Plan&)>& median_us);
RoundTimes time_round(Backend& backend, const Workload& workload, const RoundPlans& round);
trace::Trace profile_round(Backend& backend, const Workload& workload, const RoundPlans& round, int steps);

}  // namespace megaloom
