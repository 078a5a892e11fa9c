#pragma once

// Checks of the serving loop that run alike on the emulator and on the GPU.

#include "codegen/kernels.h"
#include "runtime/engine/engine.h"
#include "tests/support/support.h"

namespace megaloom::test {

/// How far below the best logit of the reference each of these tokens lies, at worst.
float worst_regret(const Workload& workload, const std::vector<int>& prompt, const std::vector<int>& tokens);

/// Random requests, some cancelled, through a cache that holds only a few at a time.
void expect_requests_survive_a_full_cache(runtime::Device& device, KernelBuilder build, int count);

/// Polls until every request has ended.
std::vector<runtime::Event> drain(runtime::Engine& engine);

void expect_a_hung_step_gives_no_token(runtime::Device& device, KernelBuilder build);

void expect_draws_match_the_reference(runtime::Device& device, KernelBuilder build, int vocabulary);

}  // namespace megaloom::test
