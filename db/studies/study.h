#pragma once

#include "db/database.h"
#include "db/trial.h"
#include "profiler/measure/evaluator.h"

namespace megaloom {

/// This Megaloom, as a study names it.
std::string current_generator();
/// All that trials must share to be ranked with each other.
Study study_of(const Workload& workload, const Target& target, const Machine& machine, const Knobs& pinned = {});

}  // namespace megaloom
