#pragma once

#include "manifest/checkpoint_rules.h"
#include "workloads/workload.h"

namespace megaloom {

/// How the runtime finds this workload's weights in a checkpoint, and what that checkpoint's config must say.
CheckpointRules checkpoint_rules(const Workload& workload);

}  // namespace megaloom
