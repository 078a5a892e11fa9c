#pragma once

// Checks of recurrent state, latent caches and windows, which run alike on the emulator and on the GPU.

#include "codegen/kernels.h"
#include "runtime/device/device.h"
#include "tests/support/support.h"

namespace megaloom::test {

/// The changes that make the tiny model's first layer Gated DeltaNet.
Settings with_delta_net(Settings changes = {});
/// Those that give its layers latent attention.
Settings with_latents(Settings changes = {});

struct StatefulCase {
  std::string name;
  Settings model;
  int batch = 1;
  int sequences = 1;
  Knobs knobs;
  std::string quantize;
};
inline void PrintTo(const StatefulCase& one, std::ostream* out) { *out << one.name; }  // NOLINT: gtest's name

/// The first four take each tile's main paths.
std::vector<StatefulCase> stateful_cases();
/// Through the checker, which compares the state too, and then in ragged steps.
void expect_case_is_right(runtime::Device& device, KernelBuilder build, const StatefulCase& one);

void expect_recurrent_state_survives_preemption(runtime::Device& device, KernelBuilder build);
void expect_windows_keep_few_pages(runtime::Device& device, KernelBuilder build);

}  // namespace megaloom::test
