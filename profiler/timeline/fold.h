#pragma once

#include <memory>

#include "profiler/timeline/timeline.h"

namespace megaloom::trace {

struct Folded {
  /// It starts and ends with the middle layer. The others lie around that, so that hops and prefetches cross its edges.
  std::shared_ptr<const Timeline> timeline;
  int layers = 0;  ///< that went into the medians, over all steps
};

/// Gives each task the median times of its like in every layer but the first, counted from the end of the layer before.
/// Tasks stay on their SMs. None if there are under three layers.
std::optional<Folded> fold_layers(const Timeline& whole);

}  // namespace megaloom::trace
