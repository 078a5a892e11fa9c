#pragma once

#include <random>

#include "codegen/kernels.h"
#include "core/ir/plan.h"
#include "tests/support/support.h"
#include "validate/session.h"

namespace megaloom::test {

/// A decoder of any family with ragged sizes, all drawn from the seed.
Settings random_model(std::mt19937& random);

/// The same with experts.
Settings random_mixture(std::mt19937& random);

/// A plan with about half of its knobs drawn at random. Those in `pinned` stay.
Plan random_plan(const Graph& graph, const Target& target, Knobs pinned, std::mt19937& random);

/// Decodes a few steps on a device and on the reference, from one seeded cache, with sequences of different lengths
/// that join and leave the batch, and with chunks of prompts if the target has spare tokens. Returns the largest
/// relative error of any row's logits.
double error_against_reference(runtime::Device& device, KernelBuilder build, const Workload& workload, const Plan& plan,
                               std::mt19937& random);

/// The most that bfloat16 activations explain in a model of two layers.
inline constexpr double kRoundingError = 0.05;

}  // namespace megaloom::test
