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

}  // namespace megaloom
