#pragma once

#include "core/ir/plan.h"
#include "profiler/simulator/calibration.h"
#include "profiler/simulator/costs.h"
#include "workloads/workload.h"

namespace megaloom {

/// The workload that a trace names, as it lies on this machine.
Workload workload_of(const trace::Provenance& origin);
/// The step that it holds. A recorded routing is not in it, and becomes the default.
Target target_of(const trace::Trace& trace, const Workload& workload);

/// Predicts other plans of a trace's workload and shape, from what each task and hop cost in that trace. The workload
/// must outlive it. Threads may share it.
class WhatIf {
 public:
  /// Refuses a trace of another workload or shape.
  WhatIf(const trace::Trace& trace, const Workload& workload, const Target& target);

  /// The trace's own, as this version compiles its knobs.
  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// That with some knobs changed. Its other knobs stay wherever they are still valid.
  [[nodiscard]] Plan plan_with(const Knobs& edits) const;

  [[nodiscard]] double span_us(const Plan& plan) const;
  [[nodiscard]] trace::Trace predict(const Plan& plan) const;

 private:
  void slow_memory_to(double traced_us);

  const Workload& workload_;
  std::string method_;
  Calibration card_;
  double read_rate_;  ///< at its peak, in bytes per microsecond
  Plan plan_;
  Costs costs_;
};

}  // namespace megaloom
