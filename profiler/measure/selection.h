#pragma once

// Where a workload is timed: on which backend, with its ranks on which GPUs, and whether it fits there.

#include "codegen/buckets.h"
#include "profiler/measure/evaluator.h"
#include "workloads/shapes.h"

namespace megaloom {

/// The GPU, unless a target or a recording is named.
struct BackendChoice {
  std::string target;
  std::string recording;
  Link link;
  std::string like;          ///< a card whose code the GPU runs
  bool is_fallback = false;  ///< the target stands in for a GPU that this machine lacks

  [[nodiscard]] bool is_gpu() const { return target.empty() && recording.empty(); }
  /// With no driver here, a simulated H100 in place of the GPU. It opens no GPU.
  [[nodiscard]] BackendChoice or_prediction() const;
  /// The GPU or the simulator.
  [[nodiscard]] std::unique_ptr<Backend> open() const;
  bool operator==(const BackendChoice&) const = default;
};

struct RankRequest {
  int ranks = 0;             ///< 0 for as many as there are devices, or as the workload needs
  std::vector<int> devices;  ///< none for a GPU each, if there are enough
  bool uses_gpus = false;
  bool is_traced = false;  ///< which works on the first GPU alone
};

/// Adds the knob `devices` to the pins, if there are several ranks.
Knobs place_ranks(const std::string& workload, const RankRequest& request, Knobs pinned);

/// The plan to time. Refuses one that the machine has no memory for, or whose custom tiles do not compile.
Plan plan_within(const Machine& machine, const Workload& workload, const Knobs& pinned, const Target& target,
                 const std::vector<TunedStep>& tuned = {});

}  // namespace megaloom
