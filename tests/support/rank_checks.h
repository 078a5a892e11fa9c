#pragma once

// Checks of ranks that run alike on the emulator and on the GPU.

#include "codegen/kernels.h"
#include "profiler/trace/trace.h"
#include "tests/support/support.h"
#include "validate/session.h"

namespace megaloom::test {

inline constexpr int kRankCases = 6;
/// Without `has_peers`, all ranks share the device.
void expect_ranks_are_right(runtime::Device& device, KernelBuilder build, int which, bool has_peers);

void expect_lost_ranks_are_named(runtime::Device& device, KernelBuilder build, const char* devices);

/// Of the transfers to the first rank, those that end while its product is under way.
double share_of_sends_beside_products(const trace::Trace& trace);

}  // namespace megaloom::test
