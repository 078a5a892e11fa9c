#pragma once

#include <optional>

#include "codegen/kernels.h"
#include "runtime/device/device.h"
#include "workloads/workload.h"

namespace megaloom {

/// Throws what is wrong with the driver, and what to do without one.
void require_driver(const char* alternative);

/// Where kernels run, and how they are built for it.
struct Runner {
  std::unique_ptr<runtime::Device> device;
  KernelBuilder build = nullptr;
};

/// The GPU, unless `device` is "emulator" or "reference". None for the latter, which needs no kernel but
/// `reference_bytes` of this machine's memory. `like` names a card whose code it runs, if not its own.
std::optional<Runner> open_runner(const std::string& device, int64_t reference_bytes, const std::string& like = "");

/// The files', or else the example's, or else a few seeded tokens.
std::vector<Inputs> program_steps(const Workload& workload, const std::vector<std::string>& files);

/// Of one kernel that takes every step.
Target target_for(const std::vector<Inputs>& steps, const Chip& chip);

std::vector<Outputs> run_steps(Decoder& program, const std::vector<Inputs>& steps);
/// Unless the steps are the example's own, custom tiles are first proven on that.
std::vector<Outputs> run_steps(const Runner& runner, const Workload& workload, const Plan& plan,
                               const std::vector<Inputs>& steps, bool is_example);

}  // namespace megaloom
