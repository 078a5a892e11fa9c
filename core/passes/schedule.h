#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Deals the tasks to the workers' queues, each to the loader that will be free first. Queues keep the tasks'
/// dependency order, which rules out deadlock.
void schedule(Plan& plan, KnobReader& knobs);

}  // namespace megaloom
