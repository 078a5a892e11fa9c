#include "core/ir/resolve.h"

#include <set>
#include <utility>

#include "core/ir/unroll.h"

namespace megaloom {
namespace {

class Resolver {
 public:
  explicit Resolver(Plan& plan) : plan_(plan), block_groups_(plan.grids.size()) {
    for (std::size_t grid = 0; grid < plan.grids.size(); ++grid) {
      if (plan.grids[grid].has_blocks()) block_groups_[grid] = plan.block_groups(plan.grids[grid].grouping);
    }
  }

  void resolve_events() {
    std::vector<EventId> first_of;
    for (const Event& event : std::exchange(plan_.events, {})) {
      first_of.push_back(static_cast<EventId>(plan_.events.size()));
      const int64_t count = std::max<int64_t>(plan_.event_tensors[event.tensor].grouping.groups, 1);
      for (int group = 0; group < count; ++group) plan_.events.push_back({event.tensor, event.index + group});
    }
    for (TaskId id = 0; id < std::ssize(plan_.tasks); ++id) {
      Task& task = plan_.tasks[id];
      for (std::vector<EventId>* events : {&task.waits, &task.notifies}) {
        for (const EventId event : std::exchange(*events, {})) {
          for (const int group : groups_reached(task, first_of[event])) events->push_back(first_of[event] + group);
        }
      }
      drop_unused_links(task);
      for (const EventId event : task.notifies) ++plan_.events[event].count;
      for (const EventId event : task.waits) plan_.events[event].add_consumer(id);
    }
  }

  void resolve_gates() {
    const std::vector<Gate> gates = std::exchange(plan_.dynamic.gates, {});
    std::map<std::pair<GateId, int>, GateId> resolved;
    const auto gate_for = [&](GateId gate, const Task& task) {
      const int group = gates[gate].kind == Gate::Kind::kPerGroup ? group_of(task) : 0;
      const auto [found, is_new] = resolved.try_emplace({gate, group}, plan_.dynamic.gates.size());
      if (is_new)
        plan_.dynamic.gates.push_back(
            {gates[gate].needs_table() ? Gate::Kind::kSizes : Gate::Kind::kFixed, gates[gate].queue});
      return found->second;
    };
    for (Task& task : plan_.tasks) {
      if (is_void(task)) task.gates.clear();
      for (GateId& gate : task.gates) {
        gate = gate_for(gate, task);
        ++plan_.dynamic.gates[gate].count;
      }
    }
    for (GateId gate = 0; gate < std::ssize(gates); ++gate) {
      for (const TaskId id : gates[gate].tasks) {
        if (gates[gate].kind == Gate::Kind::kTrims || is_void(plan_.tasks[id])) continue;
        const GateId holder = gate_for(gate, plan_.tasks[id]);
        plan_.dynamic.gates[holder].tasks.push_back(id);
      }
    }
  }

 private:
  /// An idle task reads nothing and writes no payload, so no task waits for one. Its producers must have been counted.
  void drop_unused_links(Task& task) const {
    const auto is_in_data = [&](EventId event) { return plan_.lowering(event) == Lowering::kInData; };
    std::erase_if(task.waits, [&](EventId event) { return is_in_data(event) && plan_.events[event].count == 0; });
    if (!plan_.grids[task.grid].is_idle(task.at)) return;
    task.waits.clear();
    std::erase_if(task.notifies, is_in_data);
  }

  [[nodiscard]] bool is_void(const Task& task) const {
    return plan_.grids[task.grid].has_blocks() && task.at[0] >= std::ssize(block_groups_[task.grid]);
  }
  [[nodiscard]] int group_of(const Task& task) const { return block_groups_[task.grid][task.at[0]]; }

  [[nodiscard]] std::set<int> groups_reached(const Task& task, EventId first) const {
    const EventTensor& events = plan_.event_tensors[plan_.events[first].tensor];
    if (!events.grouping) return {0};
    if (is_void(task)) return {};
    if (plan_.grids[task.grid].has_blocks()) return {group_of(task)};
    const Interval tokens =
        std::ranges::find(events.waiters, task.grid, &Edge::grid)->region[0].at(task.at, plan_.target.batch);
    const std::vector<int>& keys = plan_.keys.at(events.grouping.keys.tensor);
    return {keys.begin() + tokens.begin * events.grouping.slots, keys.begin() + tokens.end * events.grouping.slots};
  }

  Plan& plan_;
  std::vector<std::vector<int>> block_groups_;
};

}  // namespace

Plan resolve(Plan plan) {
  plan = unroll_ranks(std::move(plan));
  Resolver resolver(plan);
  resolver.resolve_events();
  resolver.resolve_gates();
  return plan;
}

}  // namespace megaloom
