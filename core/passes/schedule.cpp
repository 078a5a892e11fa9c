#include "core/passes/schedule.h"

#include <numeric>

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

/// Neighbouring workers share their path to memory.
constexpr int kSpreadStride = 4;

bool is_spread(const Plan& plan, int grid, KnobReader& knobs) {
  // Operators that stream nothing have no loader to balance, and no path to share.
  const auto streams = [](const Access& access) { return access.mode == AccessMode::kStream; };
  if (plan.mode == LaunchMode::kGraph || std::ranges::none_of(plan.grids[grid].accesses, streams)) return false;
  return knobs.choose(plan.grids[grid].role + ".placement", {"balanced", "spread"}, "balanced",
                      "on the SMs whose loaders are free first, or on SMs far apart") == "spread";
}

void fill_worker_queues(Plan& plan, KnobReader& knobs) {
  const std::vector<int64_t> streamed = plan.streamed_bytes();
  const int64_t ring_bytes = plan.shared.page_bytes * plan.shared.ring_pages;
  plan.queues.assign(plan.target.workers + plan.transfer_workers, {});

  // Time is counted in bytes streamed by one worker.
  std::vector<int64_t> loader_free(plan.target.workers);
  std::vector<int> workers(plan.target.workers);
  std::iota(workers.begin(), workers.end(), 0);
  for (TaskId task = 0; task < std::ssize(plan.tasks);) {
    if (const int ready = plan.ready_queue_of(task); ready >= 0) {
      for (std::vector<TaskId>& queue : plan.queues) queue.push_back(drain_entry(ready));
      task = static_cast<TaskId>(plan.dynamic.queues[ready].end);
      continue;
    }
    if (plan.transfer_workers > 0 && plan.grids[plan.tasks[task].grid].sent_bytes > 0) {
      plan.queues[plan.target.workers + task % plan.transfer_workers].push_back(task);
      ++task;
      continue;
    }
    // A loader runs at most a ring ahead of the operators before this one.
    const int64_t earliest = std::ranges::max(loader_free) - ring_bytes;
    const int grid = plan.tasks[task].grid;
    if (is_spread(plan, grid, knobs)) {
      std::ranges::sort(workers, {}, [&](int worker) { return std::pair(worker % kSpreadStride, worker); });
    } else {
      std::ranges::stable_sort(workers, {}, [&](int worker) { return loader_free[worker]; });
    }
    for (std::size_t turn = 0; task < std::ssize(plan.tasks) && plan.tasks[task].grid == grid; ++task, ++turn) {
      const int worker = workers[turn % workers.size()];
      plan.queues[worker].push_back(task);
      loader_free[worker] = std::max(loader_free[worker], earliest) + streamed[task];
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
