#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// Throws a Flaw unless every dynamic task is pushed exactly once, and only after all of its producers in the same
/// ready queue have been claimed.
void check_claims(const Plan& plan);

}  // namespace megaloom
