#pragma once

#include <memory>

#include "runtime/device/device.h"

namespace megaloom::emulator {

inline constexpr int kDefaultWorkers = 4;

/// Runs the generated source on the CPU: its images are shared libraries. The seed decides the order of its threads.
/// It claims no timings and does not model weak memory.
std::unique_ptr<runtime::Device> make_device(int workers = kDefaultWorkers, unsigned seed = 0, const Arch& arch = {},
                                             std::int64_t longest_launch_ns = 0);

}  // namespace megaloom::emulator
