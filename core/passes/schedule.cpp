#include "core/passes/schedule.h"

#include "core/passes/ready_queues.h"

namespace megaloom {
namespace {

/// Claiming costs microseconds. The long and uneven tasks of many tokens' experts earn them back, and so do a few
/// attention tasks that everything else waits for.
bool gains_from_claiming(const Plan& plan) {
  if (plan.tiles.is_wide()) return std::ranges::any_of(plan.grids, &TaskGrid::has_blocks);
  const auto has_many_uneven_tasks = [&plan](const TaskGrid& grid) {
    return grid.varies && 32 * std::ssize(enumerate(grid.shape, plan.target.bounds())) > plan.target.workers;
  };
  return plan.is_bound_by_latency() && std::ranges::none_of(plan.grids, has_many_uneven_tasks);
}

std::vector<bool> choose_dynamic_grids(const Plan& plan, KnobReader& knobs) {
  std::vector<std::string> choices = {"static", "dynamic", "hybrid"};
  // Ranks that claimed in different orders could fill their SMs with tasks that wait for each other.
  if (plan.mode != LaunchMode::kMegakernel || plan.ranks.count() > 1) choices.resize(1);
  const std::string scheduler = knobs.choose(
      "scheduler", choices, gains_from_claiming(plan) ? choices.back() : choices.front(), "how tasks get to SMs");
  std::vector<bool> dynamic(plan.grids.size(), scheduler == "dynamic");
  for (std::size_t index = 0; index < dynamic.size() && scheduler == "hybrid"; ++index) {
    const TaskGrid& grid = plan.grids[index];
    dynamic[index] = knobs.choose(grid.role + ".scheduler", {"static", "dynamic"}, grid.varies ? "dynamic" : "static",
                                  "how its tasks get to SMs") == "dynamic";
  }
  return dynamic;
}

std::string choose_placement(const Plan& plan, const TaskGrid& grid, KnobReader& knobs) {
  if (plan.mode == LaunchMode::kGraph) return "balanced";
  std::string usual = knobs.choose("placement", {"balanced", "rested"}, plan.tiles.is_wide() ? "balanced" : "rested",
                                   "default of every ROLE.placement");
  // Operators that stream nothing have no loader to balance, and no path to share.
  if (std::ranges::count(grid.accesses, AccessMode::kStream, &Access::mode) == 0) return usual;
  return knobs.choose(grid.role + ".placement", {"balanced", "spread", "rested"}, usual,
                      "on the SMs whose loaders are free first, on SMs far apart, or on those idle for longest");
}

struct Worker {
  int index = 0;
  int64_t loader_free = 0;  ///< time is counted in bytes streamed by one worker
  int last_grid = -1;
};

/// A task needs a microsecond or two to get ready. A rested SM does that while the operator before is still running.
void order_for(const std::string& placement, std::vector<Worker>& workers) {
  constexpr int kSpreadStride = 4;  // neighbouring workers share their path to memory
  if (placement == "spread") {
    std::ranges::sort(workers, {}, [](const Worker& one) { return std::pair(one.index % kSpreadStride, one.index); });
    return;
  }
  std::ranges::stable_sort(workers, {}, &Worker::loader_free);
  if (placement == "rested") std::ranges::stable_sort(workers, {}, &Worker::last_grid);
}

void fill_worker_queues(Plan& plan, KnobReader& knobs) {
  const std::vector<int64_t> streamed = plan.streamed_bytes();
  const int64_t ring_bytes = plan.shared.page_bytes * plan.shared.ring_pages;
  plan.queues.assign(plan.target.workers + plan.transfer_workers, {});
  std::vector<Worker> workers(plan.target.workers);
  for (int index = 0; index < plan.target.workers; ++index) workers[index].index = index;

  for (TaskId task = 0; task < std::ssize(plan.tasks);) {
    const int grid = plan.tasks[task].grid;
    if (const int ready = plan.ready_queue_of(task); ready >= 0) {
      for (std::vector<TaskId>& queue : plan.queues) queue.push_back(drain_entry(ready));
      task = static_cast<TaskId>(plan.dynamic.queues[ready].end);
      continue;
    }
    if (plan.transfer_workers > 0 && plan.grids[grid].sent_bytes > 0) {
      plan.queues[plan.target.workers + task % plan.transfer_workers].push_back(task);
      ++task;
      continue;
    }
    std::vector<TaskId> tasks;
    while (task < std::ssize(plan.tasks) && plan.tasks[task].grid == grid) tasks.push_back(task++);
    // Those that work at the planned context get the best places.
    const auto works = [&](TaskId id) { return !plan.grids[grid].is_idle(plan.tasks[id].at); };
    if (tasks.size() <= workers.size()) std::ranges::stable_partition(tasks, works);
    // A loader runs at most a ring ahead of the operators before this one.
    const int64_t earliest = std::ranges::max(workers, {}, &Worker::loader_free).loader_free - ring_bytes;
    order_for(choose_placement(plan, plan.grids[grid], knobs), workers);
    for (std::size_t turn = 0; turn < tasks.size(); ++turn) {
      Worker& worker = workers[turn % workers.size()];
      plan.queues[worker.index].push_back(tasks[turn]);
      worker.loader_free = std::max(worker.loader_free, earliest) + streamed[tasks[turn]];
      if (works(tasks[turn])) worker.last_grid = grid;
    }
  }
}

}  // namespace

void schedule(Plan& plan, KnobReader& knobs) {
  make_ready_queues(plan, choose_dynamic_grids(plan, knobs));
  if (!plan.dynamic.queues.empty()) {
    plan.dynamic.shards = knobs.number("queue_shards", {1, std::min(plan.target.workers, 32), {1, 4, 12}}, 1,
                                       "shards of a ready queue, each with its own SMs");
    plan.dynamic.early_push = knobs.flag("early_push", true, "push a task when its producers have started");
  }
  fill_worker_queues(plan, knobs);
}

}  // namespace megaloom
