#pragma once

#include "core/ir/plan.h"
#include "profiler/simulator/terms.h"

namespace megaloom {

/// What the tasks of a grid ask of their SMs.
class Demands {
 public:
  /// Of grid `index` of a plan under its routing. So many `tasks` work, and one is at `typical`.
  Demands(const Plan& plan, int index, const Coordinates& typical, int64_t tasks, bool streams);

  /// The tile's name, with a word for a variant that costs differently.
  [[nodiscard]] const std::string& kind() const { return kind_; }
  /// What memory delivers for one of a task's ring stages, on average.
  [[nodiscard]] int64_t stage_bytes() const { return stage_bytes_; }
  /// That a loader may request beyond the plan's number, because its consumers already wait for them.
  [[nodiscard]] int further_stages() const { return further_stages_; }
  /// Whether a task begins on a part of its inputs, so that its timestamps do not tell waiting from working.
  [[nodiscard]] bool reads_in_parts() const { return reads_in_parts_; }
  /// Of a task that streams so many bytes from memory.
  [[nodiscard]] Terms amounts(int64_t bytes) const;

 private:
  std::string kind_;
  int64_t stage_bytes_;
  int further_stages_ = 0;
  bool reads_in_parts_ = false;
  Terms fixed_{};
  Terms per_byte_{};
};

/// By grid.
std::vector<Demands> demands_of(const Plan& resolved, const std::vector<int64_t>& streamed_bytes);

}  // namespace megaloom
