#pragma once

#include <cmath>

namespace megaloom::gui {

/// The smallest of 1, 2 or 5 times a power of ten that is at least `least`.
inline double tick_step(double least) {
  const double power = std::pow(10.0, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

/// As many as tell two ticks apart.
inline int tick_decimals(double step) { return step >= 1 ? 0 : static_cast<int>(std::ceil(-std::log10(step) - 1e-9)); }

}  // namespace megaloom::gui
