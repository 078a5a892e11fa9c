#pragma once

#include "profiler/trace/trace.h"

namespace megaloom::trace {

/// Rounds of speculative decoding, each as one step: the drafter's step once for each draft, and then the check. The
/// two traces have as many steps. The drafter's operators are called "draft1.qkv" and so on.
Trace join_round(const Trace& drafter, int drafts, const Trace& check);

}  // namespace megaloom::trace
