#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// A plan as it unfolds over its ranks and under its target's routing, for the simulator and for traces: it has an
/// event for each group, and gates whose counts and tasks are known. No gate holds a void task, and none is ever
/// pushed. An idle task waits for nothing.
Plan resolve(Plan plan);

}  // namespace megaloom
