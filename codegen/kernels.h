#pragma once

#include "core/ir/plan.h"
#include "manifest/manifest.h"

namespace megaloom {

using KernelBuilder = Kernel (*)(const Plan&);

Kernel build_for_gpu(const Plan& plan);
Kernel build_for_emulator(const Plan& plan);
/// On all cores.
std::vector<Kernel> build_all(KernelBuilder build, const std::vector<Plan>& plans);

}  // namespace megaloom
