#pragma once

#include <set>

#include "profiler/measure/what_if.h"
#include "profiler/trace/analysis.h"

namespace megaloom {

/// A change to try.
struct Advice {
  Knobs edits;
  Knobs changes;                ///< of the plan that they lead to, from the defaults
  double gain_us = 0;           ///< of the whole step, predicted
  std::set<std::string> eases;  ///< the titles of the causes that the gain comes from
};

/// Simulates each other value of the knobs that may matter, and a return to the defaults. Returns those that gain at
/// least half a percent, largest gain first.
std::vector<Advice> advise(const WhatIf& what_if);

/// The best that eases a cause, or null.
const Advice* advice_for(const std::vector<Advice>& advice, const trace::Cause& cause);

}  // namespace megaloom
