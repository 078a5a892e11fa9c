#pragma once

#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "emulator/machine.h"

namespace megaloom::emulator {

/// Thread stacks, kept from one launch to the next.
using Stacks = std::vector<std::unique_ptr<char[]>>;  // NOLINT(modernize-avoid-c-arrays): left uninitialized

struct GridShape {
  int blocks;
  int resident_blocks;  ///< run together; the rest follow in waves
  int threads;
  int shared_bytes;
  int launches = 1;  ///< that run together, each with an equal part of the blocks
};

using Kernel = std::function<void(Machine&, int launch)>;

/// Runs every thread of a launch as a fiber, in an order drawn from `random`, with copies that land late. Throws if
/// the kernel faults, or if its threads can never move again.
void run_grid(const GridShape& shape, const Kernel& kernel, std::mt19937& random, Stacks& stacks);

}  // namespace megaloom::emulator
