#pragma once

// Checks that run alike on the emulator and on the GPU.

#include "runtime/generate.h"
#include "tests/support/support.h"
#include "tuner/kernels.h"

namespace megaloom::test {

std::vector<Generated> generate_on(launcher::Device& device, KernelBuilder build, const Workload& workload,
                                   const Knobs& knobs, const GenerationRequest& request);

void expect_lost_signals_are_named(launcher::Device& device, KernelBuilder build);

}  // namespace megaloom::test
