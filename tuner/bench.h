#pragma once

#include "tuner/evaluator.h"

namespace megaloom {

/// One plan's time at one shape, beside what it should be compared with. Microseconds.
struct BenchResult {
  int batch = 0;
  int context = 0;
  int sequences = 0;  ///< fewer than the batch for a prompt
  Knobs knobs;
  Knobs changed_knobs;
  int64_t floor_bytes = 0;
  double floor_us = 0;
  double median_us = 0;
  double first_contender_us = 0;
  std::map<std::string, double> baselines;
};

/// The same tiles as a CUDA graph, and with grid barriers.
std::vector<Plan> baselines_of(const Workload& workload, const Plan& plan);

/// Times the contenders and the first one's baselines together, and reports on the fastest contender. Another replaces
/// the first only if it is faster by more than the noise.
BenchResult bench(Backend& backend, Evaluator& evaluator, const Workload& workload, std::vector<Plan> contenders);

}  // namespace megaloom
