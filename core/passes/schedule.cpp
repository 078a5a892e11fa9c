#include "core/passes/schedule.h"

#include <numeric>

namespace megaloom {

void schedule(Plan& plan, KnobReader& knobs) {
  knobs.choose("scheduler", {"static"}, "static", "how tasks reach workers");
  const std::vector<int64_t> streamed = plan.streamed_bytes();
  const int64_t ring_bytes = plan.shared.page_bytes * plan.shared.ring_pages;
  plan.queues.assign(plan.target.workers, {});

  // Time is counted in bytes streamed by one worker.
  std::vector<int64_t> loader_free(plan.target.workers);
  std::vector<int> workers(plan.target.workers);
  std::iota(workers.begin(), workers.end(), 0);
  for (TaskId task = 0; task < std::ssize(plan.tasks);) {
    // A loader runs at most a ring ahead of the operators before this one.
    const int64_t earliest = std::ranges::max(loader_free) - ring_bytes;
    std::ranges::stable_sort(workers, {}, [&](int worker) { return loader_free[worker]; });
    const int grid = plan.tasks[task].grid;
    for (std::size_t turn = 0; task < std::ssize(plan.tasks) && plan.tasks[task].grid == grid; ++task, ++turn) {
      const int worker = workers[turn % workers.size()];
      plan.queues[worker].push_back(task);
      loader_free[worker] = std::max(loader_free[worker], earliest) + streamed[task];
    }
  }
}

}  // namespace megaloom
