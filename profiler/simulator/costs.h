#pragma once

#include "profiler/simulator/calibration.h"
#include "profiler/trace/trace.h"

namespace megaloom {

/// How one task differs from what the calibration says. Times are nanoseconds.
struct TaskCosts {
  double work = 1;     ///< a factor on its computing
  double receive = 0;  ///< from when it could have its inputs until it has them
  double release = 0;  ///< from its end until its SM takes the next task
};

struct OperatorCosts {
  /// Of those that are not idle, in order. A plan with more or fewer tasks stretches the list over its own, so that it
  /// keeps the stragglers.
  std::vector<TaskCosts> tasks = {{}};
  double hop = 0;  ///< added to the hop of each event that it fires
};

struct Costs {
  std::map<std::string, OperatorCosts> by_name;
  OperatorCosts others;

  [[nodiscard]] const OperatorCosts& of(const std::string& name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? others : found->second;
  }
};

/// What makes the simulator repeat the first step of `traced`. `simulated` is the same plan with no costs of its own.
Costs costs_of(const trace::Trace& traced, const trace::Trace& simulated, const Calibration& card);

}  // namespace megaloom
