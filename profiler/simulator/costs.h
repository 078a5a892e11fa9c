#pragma once

#include "profiler/trace/trace.h"

namespace megaloom {

/// How one task differs from what the calibration says. Times are nanoseconds.
struct TaskCosts {
  double work = 1;     ///< a factor on its computing
  double receive = 0;  ///< more, from when it could have its inputs until it has them
  double release = 0;  ///< more, from its end until its SM takes the next task
};

/// Of those that are not idle, in order. A plan with more or fewer tasks stretches the list over its own, so that it
/// keeps the stragglers.
using OperatorCosts = std::vector<TaskCosts>;

struct Costs {
  std::map<std::string, OperatorCosts> by_name;
  OperatorCosts others = {{}};

  [[nodiscard]] const OperatorCosts& of(const std::string& name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? others : found->second;
  }
};

/// Brings the simulator nearer to the first step of `traced`. `simulated` is the same plan with these costs.
void correct(Costs& costs, const trace::Trace& traced, const trace::Trace& simulated);

}  // namespace megaloom
