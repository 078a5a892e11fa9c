#include "core/passes/linearize.h"

namespace megaloom {
namespace {

/// Appends the events that a task reaches through an edge.
void follow(const EventTensor& events, const Edge& edge, const Coordinates& task, const Bounds& bounds, EventId first,
            std::vector<EventId>& reached) {
  std::vector<int64_t> indices = {0};
  for (std::size_t dim = 0; dim < events.axes.size(); ++dim) {
    const auto& [extent, block] = events.axes[dim];
    const Interval elements = edge.region[dim].at(task, extent.at(bounds));
    if (elements.size() == 0) return;
    std::vector<int64_t> deeper;
    for (const int64_t outer : indices) {
      for (int64_t cell = elements.begin / block; cell * block < elements.end; ++cell) {
        deeper.push_back(outer * ceil_div(extent.at(bounds), block) + cell);
      }
    }
    indices = std::move(deeper);
  }
  for (const int64_t index : indices) reached.push_back(first + static_cast<EventId>(index));
}

void sort_unique(std::vector<EventId>& events) {
  std::ranges::sort(events);
  events.erase(std::ranges::unique(events).begin(), events.end());
}

}  // namespace

void linearize(Plan& plan) {
  const Bounds bounds = plan.target.bounds();
  std::vector<std::vector<Task>> tasks_of(plan.grids.size());
  for (int grid = 0; grid < std::ssize(plan.grids); ++grid) {
    for (const Coordinates& at : enumerate(plan.grids[grid].shape, bounds)) tasks_of[grid].push_back({grid, at});
  }
  for (int tensor = 0; tensor < std::ssize(plan.event_tensors); ++tensor) {
    const EventTensor& events = plan.event_tensors[tensor];
    const auto first = static_cast<EventId>(plan.events.size());
    for (int index = 0; index < events.size(bounds); ++index) plan.events.push_back({tensor, index});
    for (const Edge& edge : events.notifiers) {
      for (Task& task : tasks_of[edge.grid]) follow(events, edge, task.at, bounds, first, task.notifies);
    }
    for (const Edge& edge : events.waiters) {
      for (Task& task : tasks_of[edge.grid]) follow(events, edge, task.at, bounds, first, task.waits);
    }
  }

  for (std::vector<Task>& tasks : tasks_of) {
    for (Task& task : tasks) {
      sort_unique(task.waits);
      sort_unique(task.notifies);
    }
    // Then the first tokens' tiles end first, and can be sent while the others run.
    if (plan.transfer_workers > 0) std::ranges::stable_sort(tasks, {}, &Task::notifies);
    std::ranges::stable_sort(tasks, {}, &Task::waits);
    for (Task& task : tasks) {
      const auto id = static_cast<TaskId>(plan.tasks.size());
      for (const EventId event : task.notifies) ++plan.events[event].count;
      for (const EventId event : task.waits) plan.events[event].add_consumer(id);
      plan.tasks.push_back(std::move(task));
    }
  }
}

}  // namespace megaloom
