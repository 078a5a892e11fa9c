
#include <fmt/format.h>

#include <utility>

#include "core/ir/print.h"
#include "core/verify/happens_before.h"

namespace megaloom {
namespace {

class ClaimChecker {
 public:
  explicit ClaimChecker(const Plan& plan)
      : plan_(plan),
        gates_(plan.dynamic.gates),
        arrivers_(gates_.size()),
        notifiers_(plan.events.size()),
        holder_(plan.tasks.size(), -1),
        sizers_(plan.tasks.size()),
        claimed_(gates_.size()) {
    for (TaskId task = 0; task < std::ssize(plan.tasks); ++task) {
      for (const GateId gate : plan.tasks[task].gates) arrivers_[gate].push_back(task);
      for (const EventId event : plan.tasks[task].notifies) notifiers_[event].push_back(task);
    }
  }

  void check() {
    for (GateId gate = 0; gate < std::ssize(gates_); ++gate) check_gate(gate);
    for (const auto& [begin, end] : plan_.dynamic.queues) {
      for (auto task = static_cast<TaskId>(begin); task < end; ++task) check_task(task);
    }
  }

 private:
  [[nodiscard]] const TaskGrid& grid_of(TaskId task) const { return plan_.grids[plan_.tasks[task].grid]; }

  void require(bool holds, TaskId task, const char* otherwise) const {
    if (!holds) throw Flaw(task_name(plan_, task) + otherwise);
  }

  /// Whether these are all the tasks of one grid, in the order of its blocks.
  [[nodiscard]] bool is_whole_grid(const std::vector<TaskId>& tasks) const {
    const std::vector<Coordinates> all = enumerate(grid_of(tasks[0]).shape, plan_.target.bounds());
    return std::ranges::equal(tasks, all, [&](TaskId task, const Coordinates& at) {
      return plan_.tasks[task].grid == plan_.tasks[tasks[0]].grid && plan_.tasks[task].at == at;
    });
  }

  /// Gates come in the order of their tasks, so those of a gate's arrivers have been checked.
  void check_gate(GateId id) {
    const Gate& gate = gates_[id];
    const std::vector<TaskId>& arrivers = arrivers_[id];
    if (arrivers.empty() || gate.count != std::ssize(arrivers)) {
      throw Flaw(fmt::format("gate {} expects {} arrivals and gets {}", id, gate.count, arrivers.size()));
    }
    const bool counts_blocks = gate.kind == Gate::Kind::kAfterBlocks || gate.kind == Gate::Kind::kPerGroup;
    const bool holds_blocks = gate.needs_table() || gate.kind == Gate::Kind::kPerGroup;
    const TaskId first = gate.tasks.at(0);
    require(arrivers.back() < first, first, " is held by a gate that it must open");
    require(!holds_blocks || (is_whole_grid(gate.tasks) && grid_of(arrivers[0]).grouping == grid_of(first).grouping),
            first, " is released by a range of another table");
    require(gate.kind == Gate::Kind::kFixed || is_whole_grid(arrivers), first,
            " is held by a gate that only a part of a grid arrives at");
    require(!gate.needs_table() || grid_of(arrivers[0]).group_use == GroupUse::kMakes, first,
            " is sized before its table is written");

    GateId absorbed = -1;
    for (const TaskId arriver : arrivers) {
      require(grid_of(arriver).has_blocks() == counts_blocks, arriver, " arrives at a gate that miscounts void tasks");
      if (holder_[arriver] != absorbed && holder_[arriver] >= 0)
        claimed_[id].add(claimed_[absorbed = holder_[arriver]]);
      if (gate.kind != Gate::Kind::kPerGroup) claimed_[id].add(arriver);
    }
    for (const TaskId task : gate.tasks) {
      require(plan_.ready_queue_of(task) == gate.queue, task, " is pushed onto a queue that is not its own");
      require(grid_of(task).has_blocks() == holds_blocks, task, " is held by a gate that miscounts void tasks");
      if (gate.needs_table()) ++sizers_[task];
      if (gate.kind != Gate::Kind::kTrims) require(std::exchange(holder_[task], id) < 0, task, " is pushed twice");
    }
  }

  void check_task(TaskId task) const {
    const GateId holder = holder_[task];
    if (grid_of(task).has_blocks()) {
      require(holder >= 0 && sizers_[task] == 1, task, " is neither pushed nor struck off exactly once");
      const auto is_grouped = [this](EventId event) { return plan_.is_grouped(event); };
      require(std::ranges::all_of(plan_.tasks[task].notifies, is_grouped), task, " may be void, and yet is counted on");
    }
    for (const EventId event : plan_.tasks[task].waits) {
      const bool by_group = holder >= 0 && gates_[holder].kind == Gate::Kind::kPerGroup && plan_.is_grouped(event);
      if (by_group && notifiers_[event] == arrivers_[holder]) continue;
      for (const TaskId producer : notifiers_[event]) {
        if (producer < plan_.dynamic.queues[plan_.ready_queue_of(task)].begin) continue;
        if (holder >= 0 && claimed_[holder].contains(producer)) continue;
        throw Flaw(fmt::format("deadlock: {} may be claimed before its producer {}", task_name(plan_, task),
                               task_name(plan_, producer)));
      }
    }
  }

  const Plan& plan_;
  const std::vector<Gate>& gates_;
  std::vector<std::vector<TaskId>> arrivers_;
  std::vector<std::vector<TaskId>> notifiers_;
  std::vector<GateId> holder_;
  std::vector<int> sizers_;
  std::vector<TaskSet> claimed_;  ///< for certain, once a gate opens
};

}  // namespace

void check_claims(const Plan& plan) {
  if (plan.dynamic.shards > std::ssize(plan.queues)) throw Flaw("a shard of the ready queues has no SM");
  ClaimChecker(plan).check();
}

}  // namespace megaloom
