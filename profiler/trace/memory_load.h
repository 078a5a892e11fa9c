#pragma once

#include "profiler/trace/step_view.h"

namespace megaloom::trace {

/// How busy memory was during a step, inferred from the loaders' lanes: their requests queue for a memory that serves
/// them at the card's read rate. Its idle time adds up to the step's time over the floor.
class MemoryLoad {
 public:
  MemoryLoad(const Trace& trace, const StepView& view);

  [[nodiscard]] double idle_between(Time start, Time end) const { return idle_until(end) - idle_until(start); }

 private:
  [[nodiscard]] double idle_until(Time time) const;

  Time start_;
  double bin_ns_;
  std::vector<double> idle_;  ///< up to the start of each bin
};

}  // namespace megaloom::trace
