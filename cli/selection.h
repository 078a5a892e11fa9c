#pragma once

#include "cli/commands.h"
#include "codegen/kernels.h"
#include "runtime/device/device.h"
#include "tuner/trials/executor.h"

namespace megaloom::cli {

/// What a command does with a workload's kernels, which decides where their ranks go.
enum class KernelUse : std::uint8_t {
  kNone,
  kPlans,
  kRuns,    ///< where --device says
  kTimes,   ///< or checks, on GPUs if there are any; otherwise it predicts
  kTraces,  ///< the same, but one GPU at most
};

/// Turns --tp and --devices into the knob `devices`.
void place_ranks(Options& options, KernelUse use);

/// Turns all the knobs of a stored trial or trace into the pins that give the same plan today.
void update_stored_pins(Options& options);

/// Throws what is wrong with the driver, and what to do without one.
void require_driver(const char* alternative);

/// Where --device says that kernels run.
struct Runner {
  std::unique_ptr<runtime::Device> device;
  KernelBuilder build = nullptr;
};
/// None for the reference, which needs no kernel but `reference_bytes` of this machine's memory.
std::optional<Runner> select_runner(const Options& options, int64_t reference_bytes);

/// The workload, cut to --layers.
Workload select_workload(const Options& options);
void require_decoder(const Workload& workload, const char* asker);
/// Says that its weights are random or converted. Comes after the checks, so that a refusal is the only line.
void announce_weights(const Workload& workload);

/// The GPU or the simulator, as --device and --target ask. With neither: the GPU if there is one.
std::unique_ptr<Backend> select_backend(const Options& options);
/// The same for a worker. This process then never opens the GPU.
BackendChoice choose_backend(const Options& options);
ExecutorSettings executor_settings(const Options& options);
std::unique_ptr<Executor> select_executor(const Options& options);
/// Asks a worker.
Machine describe(Executor& executor, const BackendChoice& backend);

/// Every pair of --batch and --context, each checked against the model's limits.
std::vector<Target> select_targets(const Options& options, const Workload& workload, int workers);
/// The same, each checked against the machine's memory too.
std::vector<Target> select_targets(const Options& options, const Workload& workload, const Machine& machine);
/// For commands that take one shape.
Target only_one(const std::vector<Target>& targets);

}  // namespace megaloom::cli
