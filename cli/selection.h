#pragma once

// From flags to the objects that they name.

#include "cli/commands.h"
#include "db/studies/winners.h"
#include "validate/runner.h"

namespace megaloom::cli {

/// What a command does with a workload's kernels, which decides where their ranks go.
enum class KernelUse : std::uint8_t {
  kNone,
  kPlans,
  kRuns,    ///< where --device says
  kTimes,   ///< or checks, on GPUs if there are any; otherwise it predicts
  kTraces,  ///< the same, but one GPU at most
};

/// Turns --tp and --devices into the knob `devices`, and the knobs of a stored trial or trace into the pins that give
/// the same plan today.
void complete_pins(Options& options, KernelUse use);

/// The workload, cut to --layers, at the precision asked for and with its drafter. Refuses an output that is one of its
/// files.
Workload select_workload(const Options& options);
/// Says that its weights are random or converted. Comes after the checks, so that a refusal is the only line.
void announce_weights(const Workload& workload);

/// The winners in --db for this card, tuned nearest to the step's context; none without that flag.
std::vector<TunedStep> select_winners(const Options& options, const Workload& workload, const std::string& card,
                                      const Target& step);
/// What bench and profile time.
struct TimedPlans {
  Plan step;
  std::optional<RoundPlans> round;  ///< if there is a drafter, and room for its drafts
};
TimedPlans select_plans(const Options& options, const Workload& workload, const Machine& machine, const Target& step);
/// The plans that run and bench --requests serve with.
std::vector<Plan> select_buckets(const Options& options, const Workload& workload, const runtime::Device& device,
                                 BucketShape shape);

/// The plan that run gives a program.
Plan select_program_plan(const Options& options, const Workload& workload, const runtime::Device& device,
                         const Target& step);

/// As --device, --target and --replay ask. With none of them: the GPU if there is one.
BackendChoice choose_backend(const Options& options);
std::unique_ptr<Executor> select_executor(const Options& options);

}  // namespace megaloom::cli
