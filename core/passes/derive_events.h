#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// One event tensor for each pair of a writing and a reading grid, as fine as their regions can tell apart.
std::vector<EventTensor> derive_events(const Plan& plan, KnobReader& knobs);

/// The baselines' order: each grid waits for the whole of the one before it.
std::vector<EventTensor> barriers_between(const std::vector<TaskGrid>& grids);

}  // namespace megaloom
