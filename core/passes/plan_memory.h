#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Gives every tensor a place. Two activations share memory only if counters order all use of one before the other.
MemoryLayout plan_memory(const Plan& plan);

}  // namespace megaloom
