#pragma once

#include "core/ir/plan.h"
#include "manifest/manifest.h"

namespace megaloom {

using KernelBuilder = Kernel (*)(const Plan&);

Kernel build_for_gpu(const Plan& plan);
Kernel build_for_emulator(const Plan& plan);

}  // namespace megaloom
