#pragma once

#include <optional>

#include "db/trial.h"

namespace megaloom {

/// What became of the trials that set a knob to one value other than its default.
struct KnobEffect {
  std::string knob;
  std::string value;
  int trials = 0;
  int failed = 0;
  double best_us = 0;
  /// Trials that have a twin with this knob at its default. A guided search sets good knobs together, so a mean over
  /// all trials would credit each with the gains of the others.
  int pairs = 0;
  /// -0.01 is 1% faster. The median over the pairs, or with no pair a least-squares fit to all the trials, in which
  /// knobs that only ever changed together share their effect. None if all trials that work have this value, or none.
  std::optional<double> change;
};

/// Of one study. The largest gain comes first.
std::vector<KnobEffect> knob_effects(const std::vector<Trial>& trials);

}  // namespace megaloom
