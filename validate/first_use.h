#pragma once

#include "codegen/kernels.h"
#include "runtime/device/device.h"
#include "workloads/workload.h"

namespace megaloom {

/// On a generation of GPUs that we have never run on, compares these kernels with the reference before anyone relies
/// on them. The kernel cache remembers a pass. Throws WrongResult if one is wrong.
void check_first_use(runtime::Device& device, KernelBuilder build, const Workload& workload,
                     const std::vector<Plan>& buckets);

}  // namespace megaloom
