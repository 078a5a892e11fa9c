#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Gives the tasks of the dynamic grids to ready queues, behind gates: a task is pushed only once all of its producers
/// in the same queue have arrived. A worker's ring is first in, first out, so any earlier claim could deadlock.
void make_ready_queues(Plan& plan, const std::vector<bool>& dynamic_grids);

}  // namespace megaloom
