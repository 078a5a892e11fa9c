#include "validate/tolerance.h"

#include <algorithm>
#include <cmath>

#include "core/support/error.h"
#include "validate/program_checks.h"

namespace megaloom {
namespace {

/// Up to this depth, one layer, nothing has been magnified.
constexpr int kShallow = 1;
constexpr double kNoiseMargin = 2;
constexpr double kLargestError = 1;

double tolerance_of(const Workload& workload, const Reading& reading) {
  return usual_tolerance(workload, reading.depth) *
         (reading.had_empty_state && workload.tolerance == 0 ? kEmptyStateAllowance : 1);
}

}  // namespace

double usual_tolerance(const Workload& workload, int depth) {
  // An FP8 cache magnifies rounding: a value that lands on the other side of a tie moves by a whole step, up to 12%.
  const double of_a_layer = workload.precision.kv_cache == Precision::kUsualCache ? 0.02 : 0.05;
  return workload.tolerance > 0 ? workload.tolerance : of_a_layer * std::sqrt(depth + 1);
}

void Tolerance::require(const Readings& actual, const Readings& expected, const char* oracle,
                        const MeasureNoise& measure) {
  if (!workload_.graph.is_decoder())
    return static_cast<void>(compare_outputs(workload_, logits_in(actual), logits_in(expected), oracle));
  const std::vector<double> errors = errors_of(actual, expected);
  for (std::size_t index = 0; index < errors.size(); ++index) {
    const Reading& reading = expected[index];
    double allowed = tolerance_of(workload_, reading);
    if (errors[index] > allowed && reading.depth > kShallow && workload_.tolerance == 0 && measure) {
      if (noise_.empty()) noise_ = measure();
      allowed = std::max(allowed, std::min(kNoiseMargin * noise_at(reading, expected), kLargestError));
    }
    if (errors[index] <= allowed) continue;
    throw WrongResult("{} differ from those of {} by {:.2g}, and {:.2g} is allowed", reading.describe(workload_.graph),
                      oracle, errors[index], allowed);
  }
}

/// The largest up to that depth, among readings with the same kind of past: one token is too small a sample.
double Tolerance::noise_at(const Reading& reading, const Readings& all) const {
  double largest = 0;
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Reading& other = all[index];
    const bool is_fault =
        other.depth <= kShallow ? noise_[index] > tolerance_of(workload_, other) : !std::isfinite(noise_[index]);
    if (is_fault) return 0;
    if (other.has_own_past == reading.has_own_past && other.depth <= reading.depth)
      largest = std::max(largest, noise_[index]);
  }
  return largest;
}

}  // namespace megaloom
