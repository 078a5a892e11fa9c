#pragma once

#include <deque>
#include <optional>

#include "core/ir/plan.h"

namespace megaloom {

/// Which task each simulated loader gets next, from its own queue or a ready one. It knows no times, and no shards.
class SimulatedQueues {
 public:
  /// Of a resolved plan, which must outlive it.
  explicit SimulatedQueues(const Plan& plan);

  /// Nothing if the worker is done, or must wait: for a push, or to finish one of the tasks that it holds.
  std::optional<TaskId> next(int worker, std::size_t held);
  /// Returns the gates that this opens.
  std::vector<GateId> arrive(TaskId task, bool at_start);
  /// Returns the workers that were waiting, longest first.
  std::vector<int> push(GateId gate);

 private:
  struct ReadyQueue {
    std::deque<TaskId> ready;
    std::size_t unpushed = 0;
    std::vector<int> waiting;
  };

  const Plan& plan_;
  std::vector<std::size_t> turns_;
  std::vector<ReadyQueue> queues_;
  std::vector<int> arrivals_;
};

}  // namespace megaloom
