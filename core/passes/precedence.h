#pragma once

#include <vector>

#include "core/ir/event_tensor.h"

namespace megaloom {

/// Which grids have wholly finished before any task of another starts. Only counters give such a guarantee.
class Precedence {
 public:
  Precedence(int grids, const std::vector<EventTensor>& event_tensors);

  [[nodiscard]] bool precedes(int earlier, int later) const { return finished_before_[later][earlier]; }
  /// The same, by way of some third grid: so a wait of `later` on `earlier` adds nothing.
  [[nodiscard]] bool precedes_indirectly(int earlier, int later) const { return inherited_[later][earlier]; }

 private:
  std::vector<std::vector<bool>> finished_before_;
  std::vector<std::vector<bool>> inherited_;
};

}  // namespace megaloom
