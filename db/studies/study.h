#pragma once

#include "db/database.h"
#include "db/trial.h"
#include "profiler/measure/evaluator.h"

namespace megaloom {

/// This Megaloom, as a study names it.
std::string current_generator();
/// All that trials must share to be ranked with each other.
Study study_of(const Workload& workload, const Target& target, const Machine& machine, const Knobs& pinned = {});
/// Its part that tells workloads apart. Ranks make one another problem, with a winner of its own.
std::string graph_key(const Workload& workload, const Knobs& pinned);
/// Tells apart the pairs of a model and a drafter.
std::string draft_key(const Workload& workload);

/// On one card, studies of one shape answer the same question: they differ only in the software that ran them.
using StudyShape = std::tuple<std::string, int, int, std::string, std::string>;
StudyShape shape_of(const Study& study);

}  // namespace megaloom
