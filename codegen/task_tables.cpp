#include "codegen/task_tables.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/ir/print.h"

namespace megaloom {
namespace {

using abi::u32;

static_assert(static_cast<int>(Gate::Kind::kTrims) == abi::Gate::kTrims);

abi::Task bare_task(const Plan& plan, TaskId id) {
  const Task& task = plan.tasks[id];
  return {task.grid, {task.at[0], task.at[1], task.at[2]}, id};
}

/// The longest context up to which a split of attention has nothing to do. Even so, it would hold its loader up.
int64_t idle_keys(const Plan& plan, TaskId id) {
  const Task& task = plan.tasks[id];
  const auto* attention = std::get_if<Attention>(&plan.graph.nodes[task.grid].op);
  if (attention == nullptr || attention->is_final()) return 0;
  const int64_t most_idle = std::max(task.at[2], 1);
  int64_t keys = 0;
  while (keys < AttentionSplits::kMost * AttentionSplits::kSplitKeys && attention->splits.at(keys + 1) <= most_idle)
    ++keys;
  return keys;
}

/// The tables of one launch. In-data events need none: their readers poll the payload.
class QueueWriter {
 public:
  QueueWriter(const Plan& plan, Manifest& manifest)
      : plan_(plan), manifest_(manifest), counter_of_(plan.events.size(), -1) {}

  /// Returns the turns of the longest queue.
  int write() {
    const std::size_t workers = plan_.queues.size();
    const std::size_t turns = std::ranges::max(plan_.queues, {}, &std::vector<TaskId>::size).size();
    manifest_.tasks.assign(turns * workers, {.op = abi::Task::kEnd});
    add_events();
    const std::vector<TaskId> dynamic_tasks = add_ready_queues();
    for (std::size_t worker = 0; worker < workers; ++worker) {
      for (std::size_t turn = 0; turn < plan_.queues[worker].size(); ++turn) {
        const TaskId id = plan_.queues[worker][turn];
        manifest_.tasks[turn * workers + worker] = id < 0 ? drains_[drained_queue(id)] : linked_task(id);
        if (const abi::Task& own = manifest_.tasks[turn * workers + worker];
            id >= 0 && turn > 0 && own.waits + own.notifies + own.gates == 0)
          manifest_.tasks[(turn - 1) * workers + worker].next_idles_to = idle_keys(plan_, id) / abi::Task::kIdleKeys;
      }
    }
    for (const TaskId id : dynamic_tasks) manifest_.tasks.push_back(linked_task(id));
    return static_cast<int>(turns);
  }

 private:
  int add_counters(int64_t count, const std::string& name) {
    manifest_.counters.insert(manifest_.counters.end(), count, name);
    return static_cast<int>(std::ssize(manifest_.counters) - count);
  }

  void add_events() {
    for (EventId event = 0; event < std::ssize(plan_.events); ++event) {
      if (plan_.lowering(event) != Lowering::kCounter || plan_.events[event].consumers.empty()) continue;
      const EventTensor& events = plan_.event_tensors[plan_.events[event].tensor];
      counter_of_[event] = static_cast<int>(manifest_.counters.size());
      if (!events.grouping) add_counters(1, event_name(plan_, event));
      for (int group = 0; group < events.grouping.groups; ++group)
        add_counters(1, fmt::format("{}[{}]", events.name, group));
    }
  }

  /// Returns their tasks in the order of the table: for each queue those that are ready at once, then each gate's.
  std::vector<TaskId> add_ready_queues() {
    const DynamicSchedule& dynamic = plan_.dynamic;
    std::vector<bool> held(plan_.tasks.size());
    for (const Gate& gate : dynamic.gates) {
      for (const TaskId task : gate.tasks) held[task] = true;
    }
    std::vector<TaskId> order;
    const auto next_task = [&] { return static_cast<int>(manifest_.tasks.size() + order.size()); };
    auto gate = dynamic.gates.begin();
    for (int queue = 0; queue < std::ssize(dynamic.queues); ++queue) {
      const Interval tasks = dynamic.queues[queue];
      const int counter = add_counters(abi::kQueueHeads + dynamic.shards + ceil_div(tasks.size(), abi::kCounterWords),
                                       "the ready queue from " + plan_.grids[plan_.tasks[tasks.begin].grid].name);
      const int first = next_task();
      for (auto task = static_cast<TaskId>(tasks.begin); task < tasks.end; ++task) {
        if (!held[task]) order.push_back(task);
      }
      drains_.push_back({abi::Task::kDrain, {counter, first, static_cast<int>(tasks.size())}, next_task() - first});
      for (; gate != dynamic.gates.end() && gate->queue == queue; ++gate) {
        add_gate(*gate, counter, next_task());
        if (gate->kind != Gate::Kind::kTrims) order.insert(order.end(), gate->tasks.begin(), gate->tasks.end());
      }
    }
    manifest_.queue_shards = dynamic.shards;
    return order;
  }

  void add_gate(const Gate& gate, u32 queue, u32 first_task) {
    const TaskGrid& grid = plan_.grids[plan_.tasks[gate.tasks.front()].grid];
    const bool counts_blocks = gate.kind == Gate::Kind::kAfterBlocks || gate.kind == Gate::Kind::kPerGroup;
    const int counter =
        add_counters(gate.kind == Gate::Kind::kPerGroup ? grid.grouping.groups : 1, "a gate of " + grid.name);
    gate_links_.push_back({static_cast<u32>(counter), static_cast<u32>(manifest_.gates.size())});
    manifest_.gates.push_back({static_cast<abi::Gate::Kind>(gate.kind),
                               static_cast<u32>(gate.count / (counts_blocks ? grid.grouping.most_blocks : 1)), queue,
                               first_task,
                               static_cast<u32>(grid.has_blocks() ? grid.tasks_per_block() : std::ssize(gate.tasks)),
                               static_cast<u32>(gate.tasks.size())});
  }

  unsigned short add_links(const std::vector<EventId>& events, bool by_group) {
    unsigned short added = 0;
    for (const EventId event : events) {
      if (counter_of_[event] < 0 || plan_.is_grouped(event) != by_group) continue;
      const int64_t blocks = by_group ? plan_.event_tensors[plan_.events[event].tensor].grouping.most_blocks : 1;
      manifest_.links.push_back(
          {static_cast<u32>(counter_of_[event]), static_cast<u32>(plan_.events[event].count / blocks)});
      ++added;
    }
    return added;
  }

  abi::Task linked_task(TaskId id) {
    const Task& task = plan_.tasks[id];
    abi::Task record = bare_task(plan_, id);
    record.first_link = static_cast<int>(manifest_.links.size());
    record.waits = add_links(task.waits, false);
    record.notifies = add_links(task.notifies, false);
    record.gates = static_cast<unsigned short>(task.gates.size());
    record.pushes_early = plan_.dynamic.early_push;
    record.sends = plan_.grids[task.grid].sent_bytes > 0;
    for (const GateId gate : task.gates) {
      manifest_.links.push_back(gate_links_[gate]);
      if (plan_.dynamic.gates[gate].needs_table()) record.pushes_early = false;
    }
    abi::Operator& op = manifest_.operators[task.grid].record;
    op.group_waits = static_cast<unsigned char>(add_links(task.waits, true));
    op.group_notifies = static_cast<unsigned char>(add_links(task.notifies, true));
    return record;
  }

  const Plan& plan_;
  Manifest& manifest_;
  std::vector<int> counter_of_;
  std::vector<abi::Task> drains_;
  std::vector<abi::Link> gate_links_;
};

/// A launch per grid, with a block per task. The kernel boundaries are the plan's barriers.
void add_launch_chain(const Plan& plan, const TileTable& tiles, Manifest& manifest) {
  for (TaskId id = 0; id < std::ssize(plan.tasks); ++id) {
    const int grid = plan.tasks[id].grid;
    if (grid == std::ssize(manifest.launches)) {
      manifest.launches.push_back({tiles.entries[tiles.of_grid[grid]].entry, 0, id, 1});
    }
    ++manifest.launches.back().blocks;
    manifest.tasks.push_back(bare_task(plan, id));
  }
}

}  // namespace

void add_task_tables(const Plan& plan, const TileTable& tiles, Manifest& manifest) {
  if (!manifest.persistent) return add_launch_chain(plan, tiles, manifest);
  const int turns = QueueWriter(plan, manifest).write();
  manifest.launches = {{tiles.entries.front().entry, static_cast<int>(plan.queues.size()), 0, turns}};
}

}  // namespace megaloom
