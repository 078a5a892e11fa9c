#include "profiler/simulator/simulated_queues.h"

#include <algorithm>
#include <utility>

namespace megaloom {

SimulatedQueues::SimulatedQueues(const Plan& plan)
    : plan_(plan),
      turns_(plan.queues.size()),
      queues_(plan.dynamic.queues.size()),
      arrivals_(plan.dynamic.gates.size()) {
  std::vector<bool> held(plan.tasks.size());
  for (const Gate& gate : plan.dynamic.gates) {
    queues_[gate.queue].unpushed += gate.tasks.size();
    for (const TaskId task : gate.tasks) held[task] = true;
  }
  for (TaskId task = 0; task < std::ssize(plan.tasks); ++task) {
    const int queue = plan.ready_queue_of(task);
    if (queue >= 0 && !held[task] && !plan.grids[plan.tasks[task].grid].has_blocks())
      queues_[queue].ready.push_back(task);
  }
}

std::optional<TaskId> SimulatedQueues::next(int worker, std::size_t held) {
  for (std::size_t& turn = turns_[worker]; turn < plan_.queues[worker].size(); ++turn) {
    const TaskId entry = plan_.queues[worker][turn];
    if (entry >= 0) return plan_.queues[worker][turn++];
    if (held >= 2) break;
    ReadyQueue& queue = queues_[drained_queue(entry)];
    if (!queue.ready.empty()) {
      const TaskId task = queue.ready.front();
      queue.ready.pop_front();
      return task;
    }
    if (queue.unpushed == 0) continue;
    if (std::ranges::count(queue.waiting, worker) == 0) queue.waiting.push_back(worker);
    break;
  }
  return std::nullopt;
}

std::vector<GateId> SimulatedQueues::arrive(TaskId task, bool at_start) {
  std::vector<GateId> opened;
  for (const GateId id : plan_.tasks[task].gates) {
    const Gate& gate = plan_.dynamic.gates[id];
    if (at_start == (plan_.dynamic.early_push && !gate.needs_table()) && ++arrivals_[id] == gate.count)
      opened.push_back(id);
  }
  return opened;
}

std::vector<int> SimulatedQueues::push(GateId gate) {
  const std::vector<TaskId>& tasks = plan_.dynamic.gates[gate].tasks;
  ReadyQueue& queue = queues_[plan_.dynamic.gates[gate].queue];
  queue.ready.insert(queue.ready.end(), tasks.begin(), tasks.end());
  queue.unpushed -= tasks.size();
  return std::exchange(queue.waiting, {});
}

}  // namespace megaloom
