#include "core/passes/ready_queues.h"

#include <numeric>
#include <set>

namespace megaloom {
namespace {

class GateMaker {
 public:
  explicit GateMaker(Plan& plan)
      : plan_(plan), tasks_of_(plan.grids.size()), notifiers_(plan.events.size()), known_(plan.grids.size()) {
    for (TaskId task = 0; task < std::ssize(plan.tasks); ++task) {
      tasks_of_[plan.tasks[task].grid].push_back(task);
      for (const EventId event : plan.tasks[task].notifies) notifiers_[event].push_back(task);
    }
  }

  void add(int grid, bool follows_dynamic) {
    std::vector<Interval>& queues = plan_.dynamic.queues;
    std::vector<int> producers = follows_dynamic ? producers_to_await(grid) : std::vector<int>();
    // A new queue needs no gates: workers come to it only after claiming all that is before it.
    if (!follows_dynamic || !can_gate(grid, producers)) {
      queues.push_back({tasks_of_[grid].front(), 0});
      producers.clear();
      known_[grid] = {};
    }
    queues.back().end = tasks_of_[grid].back() + 1;

    const bool after_blocks = !producers.empty() && plan_.grids[producers[0]].has_blocks();
    if (plan_.grids[grid].has_blocks()) {
      add_gate(after_blocks ? Gate::Kind::kTrims : Gate::Kind::kSizes, tasks_of_[maker_for(grid)], tasks_of_[grid]);
      if (after_blocks) add_gate(Gate::Kind::kPerGroup, tasks_of_[producers[0]], tasks_of_[grid]);
    } else {
      for (const auto& [arrivals, tasks] : classes_of(grid, producers)) {
        if (!arrivals.empty()) add_gate(after_blocks ? Gate::Kind::kAfterBlocks : Gate::Kind::kFixed, arrivals, tasks);
      }
    }
  }

 private:
  using Tasks = std::vector<TaskId>;

  /// Grids all of whose tasks have arrived...
  struct Known {
    std::set<int> to_each;  ///< when any task of a grid is pushed
    std::set<int> to_all;   ///< when all of them are
  };

  /// A grid's tasks, by the tasks of `producers` that they wait on.
  [[nodiscard]] std::map<Tasks, Tasks> classes_of(int grid, const std::vector<int>& producers) const {
    std::map<Tasks, Tasks> classes;
    Tasks* same = nullptr;
    for (const TaskId task : tasks_of_[grid]) {
      if (same == nullptr || plan_.tasks[task].waits != plan_.tasks[task - 1].waits) {
        Tasks arrivals;
        for (const EventId event : plan_.tasks[task].waits) {
          std::ranges::copy_if(notifiers_[event], std::back_inserter(arrivals), [&](TaskId other) {
            return std::ranges::count(producers, plan_.tasks[other].grid) > 0;
          });
        }
        std::ranges::sort(arrivals);
        arrivals.erase(std::ranges::unique(arrivals).begin(), arrivals.end());
        same = &classes[arrivals];
      }
      same->push_back(task);
    }
    return classes;
  }

  /// Its producers in the current queue, without those that a later one implies: a residual needs no gate.
  std::vector<int> producers_to_await(int grid) {
    std::set<int, std::greater<>> candidates;
    for (const TaskId task : tasks_of_[grid]) {
      for (const EventId event : plan_.tasks[task].waits) {
        for (const Edge& edge : plan_.event_tensors[plan_.events[event].tensor].notifiers) {
          if (tasks_of_[edge.grid].front() >= plan_.dynamic.queues.back().begin) candidates.insert(edge.grid);
        }
      }
    }
    std::vector<int> producers;
    for (const int producer : candidates) {
      if (known_[grid].to_each.contains(producer)) continue;
      producers.push_back(producer);
      learn(grid, producer);
    }
    return producers;
  }

  void learn(int grid, int producer) {
    const auto classes = classes_of(grid, {producer});
    std::set<TaskId> awaited;
    for (const auto& [arrivals, tasks] : classes) awaited.insert(arrivals.begin(), arrivals.end());
    const bool by_group = plan_.grids[grid].has_blocks() && plan_.grids[producer].has_blocks();

    Known& known = known_[grid];
    const Known& earlier = known_[producer];
    if (!classes.contains({})) known.to_each.insert(earlier.to_each.begin(), earlier.to_each.end());
    if (!by_group && awaited.size() == tasks_of_[producer].size()) {
      std::set<int>& grids = classes.size() == 1 ? known.to_each : known.to_all;
      grids.insert(producer);
      grids.insert(earlier.to_all.begin(), earlier.to_all.end());
    }
    known.to_all.insert(known.to_each.begin(), known.to_each.end());
  }

  /// A gate whose count or range comes from a table has one producer.
  [[nodiscard]] bool can_gate(int grid, const std::vector<int>& producers) const {
    const auto has_blocks = [&](int other) { return plan_.grids[other].has_blocks(); };
    if (producers.empty() || (!has_blocks(grid) && std::ranges::none_of(producers, has_blocks))) return true;
    return producers.size() == 1 && plan_.grids[producers[0]].grouping == plan_.grids[grid].grouping;
  }

  [[nodiscard]] int maker_for(int grid) const {
    const auto maker = std::ranges::find(plan_.grids, plan_.grids[grid].grouping, &TaskGrid::grouping);
    return static_cast<int>(maker - plan_.grids.begin());
  }

  void add_gate(Gate::Kind kind, const Tasks& arrivals, const Tasks& tasks) {
    DynamicSchedule& dynamic = plan_.dynamic;
    for (const TaskId task : arrivals) plan_.tasks[task].gates.push_back(static_cast<GateId>(dynamic.gates.size()));
    dynamic.gates.push_back(
        {kind, static_cast<int>(dynamic.queues.size()) - 1, static_cast<int>(arrivals.size()), tasks});
  }

  Plan& plan_;
  std::vector<Tasks> tasks_of_;
  std::vector<Tasks> notifiers_;
  std::vector<Known> known_;
};

}  // namespace

void make_ready_queues(Plan& plan, const std::vector<bool>& dynamic_grids) {
  GateMaker maker(plan);
  for (int grid = 0; grid < std::ssize(plan.grids); ++grid) {
    if (dynamic_grids[grid]) maker.add(grid, grid > 0 && dynamic_grids[grid - 1]);
  }
}

}  // namespace megaloom
