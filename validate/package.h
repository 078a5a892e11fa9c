#pragma once

#include "codegen/kernels.h"
#include "manifest/package.h"
#include "workloads/workload.h"

namespace megaloom {

/// The plans of a workload's draft model, smallest first, if it has one. Refuses buckets that it cannot take turns
/// with.
std::vector<Plan> plan_drafter(const Workload& workload, const std::vector<Plan>& buckets);

/// Compiles the buckets, and the drafter's plans for them.
Package build_package(KernelBuilder build, const Workload& workload, const std::vector<Plan>& buckets,
                      int max_sequences);

}  // namespace megaloom
