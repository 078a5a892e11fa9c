#pragma once

// Checks that run alike on the emulator and on the GPU.

#include "codegen/kernels.h"
#include "tests/support/support.h"
#include "validate/generate.h"
#include "validate/session.h"

namespace megaloom::test {

std::vector<Generated> generate_on(runtime::Device& device, KernelBuilder build, const Workload& workload,
                                   const Knobs& knobs, const GenerationRequest& request);

void expect_lost_signals_are_named(runtime::Device& device, KernelBuilder build);

void expect_one_plan_fits_every_context(runtime::Device& device, KernelBuilder build);

void expect_bad_rows_harm_nothing(runtime::Device& device, KernelBuilder build);

}  // namespace megaloom::test
