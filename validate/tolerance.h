#pragma once

#include <functional>
#include <vector>

#include "validate/readings.h"
#include "workloads/workload.h"

namespace megaloom {

/// Of relative_error, after so many layers. Rounding to bfloat16 adds up like a random walk; unrelated rows give 1.4.
double usual_tolerance(const Workload& workload, int depth);

/// Tells rounding from faults. Some models magnify rounding from layer to layer, above all trained ones that attend to
/// a made-up past. So past the first layer, a reading that exceeds the usual tolerance is judged by the model's own
/// noise.
class Tolerance {
 public:
  /// Gives each reading's error in a right kernel that rounds otherwise. Called at most once, and only if needed.
  using MeasureNoise = std::function<std::vector<double>()>;

  /// The workload must outlive it.
  explicit Tolerance(const Workload& workload) : workload_(workload) {}

  /// Throws WrongResult, with the first reading that is too far from the oracle's.
  void require(const Readings& actual, const Readings& expected, const char* oracle, const MeasureNoise& measure = {});

 private:
  [[nodiscard]] double noise_at(const Reading& reading, const Readings& all) const;

  const Workload& workload_;
  std::vector<double> noise_;
};

}  // namespace megaloom
