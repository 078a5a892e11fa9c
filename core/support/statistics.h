#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace megaloom {

/// Of at least one sample.
inline double median(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

/// The median distance from the median: a spread that outliers do not move.
inline double median_deviation(std::vector<double> samples) {
  const double middle = median(samples);
  for (double& sample : samples) sample = std::abs(sample - middle);
  return median(samples);
}

/// The distance between the quartiles, over the median. Another user of the GPU widens it.
inline double relative_spread(std::vector<double> samples) {
  std::ranges::sort(samples);
  return (samples[samples.size() * 3 / 4] - samples[samples.size() / 4]) / median(samples);
}

/// Whether a gain is larger than both spreads together, and than the drift between two runs.
inline bool is_clearly_faster(const std::vector<double>& challenger, const std::vector<double>& holder) {
  const double noise = std::max(median_deviation(challenger) + median_deviation(holder), 0.002 * median(holder));
  return median(challenger) < median(holder) - noise;
}

}  // namespace megaloom
