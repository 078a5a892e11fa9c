#pragma once

#include "core/ir/plan.h"

namespace megaloom {

/// All ranks as one plan with no ranks, which is what the verifier, the simulator and a trace look at. Rank r has the
/// r-th run of workers, and its task t becomes task t x ranks + r.
Plan unroll_ranks(Plan plan);

}  // namespace megaloom
