#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Enumerates tasks and events at the target's bounds. Tasks that wait on the same events become neighbours, so an
/// event's consumers are ranges of tasks: one range per grid, wherever its tasks wait on one event each.
void linearize(Plan& plan);

}  // namespace megaloom
