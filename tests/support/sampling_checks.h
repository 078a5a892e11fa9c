#pragma once

// Checks of sampling that run alike on the emulator and on the GPU.

#include "codegen/kernels.h"
#include "core/ir/knobs.h"
#include "runtime/device/device.h"

namespace megaloom::test {

/// Draws under every kind of setting, from logits that are flat, peaked, tied, banned, infinite or no numbers.
void expect_exact_draws(runtime::Device& device, KernelBuilder build, int vocabulary, int batch,
                        const Knobs& knobs = {});

/// Users keep seeds, so the tokens that they draw must never change.
void expect_seeds_keep_their_draws(runtime::Device& device, KernelBuilder build);

}  // namespace megaloom::test
