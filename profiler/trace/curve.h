#pragma once

#include "profiler/trace/step_view.h"

namespace megaloom::trace {

/// A quantity over the steps of a trace, and 0 between them. It is kept as a running integral, so that its mean over
/// any stretch takes two look-ups.
class Curve {
 public:
  /// `means` divide the step evenly.
  void add_step(const Step& step, const std::vector<double>& means);
  [[nodiscard]] double integral(double start, double end) const { return until(end) - until(start); }
  [[nodiscard]] double mean(double start, double end) const { return integral(start, end) / (end - start); }

 private:
  struct Piece {
    double start;
    double bin_ns;
    std::vector<double> integral;  ///< up to each edge of a bin
  };

  [[nodiscard]] double until(double time) const;

  std::vector<Piece> pieces_;
};

/// The share of the time that memory stood idle, inferred from the loaders' lanes: their requests queue for a memory
/// that serves them at the card's read rate. Its integral is the step's time over the floor.
Curve memory_idleness(const StepView& view);
/// How many SMs compute, in each of `bins` parts of a step.
std::vector<double> busy_workers(const StepView& view, std::size_t bins);
/// Bytes per microsecond likewise, as that infers them.
std::vector<double> memory_throughput(const StepView& view, std::size_t bins);

}  // namespace megaloom::trace
