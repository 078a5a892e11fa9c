#include "core/verify/happens_before.h"

#include <fmt/core.h>

#include "core/ir/print.h"

namespace megaloom {
namespace {

void absorb(std::vector<int>& clock, const std::vector<int>& other) {
  if (clock.empty()) clock.resize(other.size());
  for (std::size_t worker = 0; worker < other.size(); ++worker) clock[worker] = std::max(clock[worker], other[worker]);
}

/// A count that is too low fires before the last producer, and one that is too high never fires.
void check_counts(const Plan& plan) {
  std::vector<int> notifiers(plan.events.size());
  for (const Task& task : plan.tasks) {
    for (const EventId event : task.notifies) ++notifiers[event];
  }
  for (EventId event = 0; event < std::ssize(plan.events); ++event) {
    if (notifiers[event] == plan.events[event].count) continue;
    throw Flaw(fmt::format("event {} expects {} notifications and gets {}", event_name(plan, event),
                           plan.events[event].count, notifiers[event]));
  }
}

}  // namespace

HappensBefore::HappensBefore(const Plan& plan) : seats_(plan.tasks.size()), clocks_(plan.tasks.size()) {
  seat_tasks(plan);
  check_counts(plan);
  const std::size_t workers = plan.queues.size();
  std::vector<Clock> worker_clocks(workers, Clock(workers));
  std::vector<Clock> event_clocks(plan.events.size());
  std::vector<int> arrivals(plan.events.size());
  const auto unfired = [&](EventId event) { return arrivals[event] < plan.events[event].count; };

  for (bool progress = true; progress;) {
    progress = false;
    for (std::size_t worker = 0; worker < workers; ++worker) {
      Clock& clock = worker_clocks[worker];
      while (clock[worker] < std::ssize(plan.queues[worker])) {
        const TaskId id = plan.queues[worker][clock[worker]];
        const Task& task = plan.tasks[id];
        if (std::ranges::any_of(task.waits, unfired)) break;
        for (const EventId event : task.waits) absorb(clock, event_clocks[event]);
        clocks_[id] = clock;
        ++clock[worker];
        for (const EventId event : task.notifies) {
          ++arrivals[event];
          if (plan.lowering(event) == Lowering::kCounter) absorb(event_clocks[event], clock);
        }
        progress = true;
      }
    }
  }

  for (std::size_t worker = 0; worker < workers; ++worker) {
    if (worker_clocks[worker][worker] == std::ssize(plan.queues[worker])) continue;
    const TaskId stuck = plan.queues[worker][worker_clocks[worker][worker]];
    const EventId event = *std::ranges::find_if(plan.tasks[stuck].waits, unfired);
    throw Flaw(fmt::format("deadlock: on worker {}, {} waits for ever on event {}", worker, task_name(plan, stuck),
                           event_name(plan, event)));
  }
}

void HappensBefore::seat_tasks(const Plan& plan) {
  for (int worker = 0; worker < std::ssize(plan.queues); ++worker) {
    for (int turn = 0; turn < std::ssize(plan.queues[worker]); ++turn) {
      const TaskId task = plan.queues[worker][turn];
      if (seats_[task].worker >= 0) throw Flaw(task_name(plan, task) + " is queued twice");
      seats_[task] = {worker, turn};
    }
  }
  for (TaskId task = 0; task < std::ssize(seats_); ++task) {
    if (seats_[task].worker < 0) throw Flaw(task_name(plan, task) + " is in no queue");
  }
}

}  // namespace megaloom
