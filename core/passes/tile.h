#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Cuts each operator into a grid of tasks, and gives the ring the shared memory that the tiles leave.
void tile(Plan& plan, KnobReader& knobs);

}  // namespace megaloom
