#pragma once

#include "manifest/package.h"
#include "workloads/workload.h"

namespace megaloom {

/// What the runtime needs to run a workload with these kernels, in `run` and in a bundle alike.
Package make_package(const Workload& workload, std::vector<Kernel> buckets, int max_sequences);

}  // namespace megaloom
