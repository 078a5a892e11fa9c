#pragma once

// The steps that a check takes.

#include <vector>

#include "core/ir/plan.h"
#include "workloads/workload.h"

namespace megaloom {

/// Steps that follow each other in every sequence.
struct Passage {
  /// Whether the cache holds noise, or else zeros. Noise shows whether attention reads the right past, and drowns the
  /// token's own key and value. Among zeros, those are all that it adds up, at any position.
  bool has_past = false;
  std::vector<std::vector<Row>> steps;
};

/// A decoder's are at the end of the context, at the edge of a KV page and at position 0, among zeros, and then at the
/// end again, with a past. The last step has the batch, the context and the routing of the plan's target.
std::vector<Passage> passages_for(const Workload& workload, const Plan& plan);

}  // namespace megaloom
