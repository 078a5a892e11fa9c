#include "core/passes/precedence.h"

namespace megaloom {

Precedence::Precedence(int grids, const std::vector<EventTensor>& event_tensors)
    : finished_before_(grids), inherited_(grids, std::vector<bool>(grids)) {
  struct Wait {
    int producer;
    bool on_every_task;
  };
  std::vector<std::vector<Wait>> waits(grids);
  for (const EventTensor& events : event_tensors) {
    // What a rank has received says nothing of what it has sent.
    if (events.lowering != Lowering::kCounter || events.grouping || events.ranks > 1) continue;
    for (const Edge& waiter : events.waiters) {
      for (const Edge& notifier : events.notifiers) waits[waiter.grid].push_back({notifier.grid, events.axes.empty()});
    }
  }
  for (int grid = 0; grid < grids; ++grid) {
    // Every task waits on at least one task of each producer, and so on all that the producer's tasks wait on.
    for (const Wait& wait : waits[grid]) {
      for (int earlier = 0; earlier < wait.producer; ++earlier) {
        if (finished_before_[wait.producer][earlier]) inherited_[grid][earlier] = true;
      }
    }
    finished_before_[grid] = inherited_[grid];
    for (const Wait& wait : waits[grid]) {
      if (wait.on_every_task) finished_before_[grid][wait.producer] = true;
    }
  }
}

}  // namespace megaloom
