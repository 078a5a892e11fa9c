#pragma once

#include <stdexcept>
#include <vector>

#include "core/ir/plan.h"

namespace megaloom {

/// Thrown inside the verifier, and caught at its door.
struct Flaw : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The order that queues and counters force on tasks, as vector clocks. In-data events delay a task but order no
/// memory, so they take part in finding deadlocks and add nothing to the clocks.
class HappensBefore {
 public:
  /// Runs the plan in the abstract. Throws a Flaw if it cannot finish.
  explicit HappensBefore(const Plan& plan);

  /// Whether all that `earlier` did is visible when `later` starts.
  [[nodiscard]] bool ordered(TaskId earlier, TaskId later) const {
    return clocks_[later][seats_[earlier].worker] > seats_[earlier].turn;
  }

 private:
  struct Seat {
    int worker = -1;
    int turn = 0;
  };
  using Clock = std::vector<int>;  ///< per worker, how many of its tasks are known to be done

  void seat_tasks(const Plan& plan);

  std::vector<Seat> seats_;
  std::vector<Clock> clocks_;
};

}  // namespace megaloom
