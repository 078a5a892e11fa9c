#pragma once

#include <memory>

#include "core/ir/knobs.h"

namespace megaloom {

struct Observation {
  Knobs changes;
  double predicted_us = 0;  ///< by the simulator
  double measured_us = 0;
  int study = 0;  ///< 0 is the one being tuned; others only hint at it
};

/// The simulator's time, times a correction: a Gaussian process over the knobs, fitted to the logarithm of its error.
class CostModel {
 public:
  explicit CostModel(std::vector<Observation> observations);

  struct Estimate {
    double log_us;
    double deviation;
  };
  [[nodiscard]] Estimate estimate(const Knobs& changes, double predicted_us) const;

 private:
  struct Fit;
  std::shared_ptr<Fit> fit_;
};

}  // namespace megaloom
