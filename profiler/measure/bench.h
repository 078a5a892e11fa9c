#pragma once

#include "profiler/measure/evaluator.h"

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
  double weight = 1;
  bool noisy = false;
  std::map<std::string, double> baselines;
  std::string routing;          ///< none for a dense model
  int64_t experts_touched = 0;  ///< over all layers
};

/// Samples that spread more than this suggest that something else is using the GPU.
inline constexpr double kNoisySpread = 0.03;

/// The same tiles as a CUDA graph, and with grid barriers.
std::vector<Plan> baselines_of(const Workload& workload, const Plan& plan);

/// Without baselines.
BenchResult result_of(const Plan& plan, const std::vector<double>& samples, double bytes_per_us);

/// Times a plan and its baselines together.
BenchResult bench(Backend& backend, const Workload& workload, const Plan& plan);

}  // namespace megaloom
