#pragma once

#include "profiler/trace/step_view.h"

namespace megaloom::trace {

// All times are microseconds per step, averaged over the trace's steps.

/// Indexed by State.
using Breakdown = std::array<double, kStateNames.size()>;

struct OperatorStats {
  std::string name;
  int count = 0;  ///< of operators: a role stands for all of its layers
  double tasks = 0;
  double bytes = 0;
  double path_us = 0;       ///< on the critical path, the hop into it included
  double streaming_us = 0;  ///< from its first request to its last page
  double imbalance_us = 0;  ///< how long after its average task its last one ends; summed over `count`
  double signal_us = 0;  ///< from the last producer's signal until a waiting task has its inputs; summed over `count`

  [[nodiscard]] double bytes_per_us() const { return streaming_us > 0 ? bytes / streaming_us : 0; }
};

/// Something that the critical path did while memory stood idle.
struct Cause {
  State state = State::kCompute;
  std::string role;
  std::string producer;  ///< the role at the other end of a hop
  double over_floor_us = 0;
  double path_us = 0;
  std::string worst_task;
  double worst_us = 0;
  std::string knob;  ///< that bears on it, if any does

  /// "attention: compute", "qkv -> attention: hop"
  [[nodiscard]] std::string title() const;
};

struct Analysis {
  double span_us = 0;
  double kernel_us = 0;  ///< by CUPTI, or 0
  double floor_us = 0;
  double critical_path_us = 0;
  Breakdown total{};  ///< sums to workers x span_us
  std::vector<Breakdown> workers;
  std::vector<OperatorStats> operators;
  std::vector<OperatorStats> roles;
  std::vector<Cause> causes;  ///< largest first
  /// Spans that computed more than a timer step before their last producer signalled.
  std::int64_t early_spans = 0;
};

Analysis analyze(const Trace& trace);

struct RoleDifference {
  std::string role;
  double before_us = 0;
  double after_us = 0;
};

/// Each role's time on the critical path in two traces, largest change first. The changes sum to that of the span.
std::vector<RoleDifference> compare(const Analysis& before, const Analysis& after);

}  // namespace megaloom::trace
