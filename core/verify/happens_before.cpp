#include "core/verify/happens_before.h"

#include <fmt/core.h>

#include "core/ir/print.h"

namespace megaloom {
namespace {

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

// A worker that claims from a ready queue may block in any of its tasks. So all that comes before the queue must
// finish without it, and the run goes in phases. check_claims covers what happens within one.
HappensBefore::HappensBefore(const Plan& plan)
    : plan_(plan),
      seats_(plan.tasks.size()),
      clocks_(plan.tasks.size()),
      worker_clocks_(plan.queues.size(), {std::vector<int>(plan.queues.size())}),
      event_clocks_(plan.events.size()),
      arrivals_(plan.events.size()) {
  seat_tasks();
  check_counts(plan);
  for (int queue = 0; queue < std::ssize(plan.dynamic.queues); ++queue) {
    run_static_tasks();
    drain(queue);
  }
  run_static_tasks();
  for (std::size_t worker = 0; worker < plan.queues.size(); ++worker) {
    if (worker_clocks_[worker].turns[worker] < std::ssize(plan.queues[worker]))
      throw Flaw("an SM drains a queue twice");
  }
}

void HappensBefore::Clock::absorb(const Clock& other) {
  if (turns.empty()) turns.resize(other.turns.size());
  for (std::size_t worker = 0; worker < other.turns.size(); ++worker)
    turns[worker] = std::max(turns[worker], other.turns[worker]);
  dynamic.add(other.dynamic);
}

void HappensBefore::seat_tasks() {
  for (int worker = 0; worker < std::ssize(plan_.queues); ++worker) {
    for (int turn = 0; turn < std::ssize(plan_.queues[worker]); ++turn) {
      const TaskId task = plan_.queues[worker][turn];
      if (task < 0) continue;
      if (seats_[task].worker >= 0 || plan_.ready_queue_of(task) >= 0)
        throw Flaw(task_name(plan_, task) + " is queued twice");
      seats_[task] = {worker, turn};
    }
  }
  for (TaskId task = 0; task < std::ssize(seats_); ++task) {
    if (seats_[task].worker < 0 && plan_.ready_queue_of(task) < 0)
      throw Flaw(task_name(plan_, task) + " is in no queue");
  }
}

bool HappensBefore::can_run(TaskId task) const {
  return std::ranges::all_of(plan_.tasks[task].waits, [this](EventId event) { return has_fired(event); });
}

void HappensBefore::report_deadlock(TaskId task, const std::string& where) const {
  const EventId event =
      *std::ranges::find_if_not(plan_.tasks[task].waits, [this](EventId one) { return has_fired(one); });
  throw Flaw(fmt::format("deadlock: {}, {} waits for ever on event {}", where, task_name(plan_, task),
                         event_name(plan_, event)));
}

void HappensBefore::run(TaskId task, Clock& clock) {
  clocks_[task] =
      plan_.grids[plan_.tasks[task].grid].loader_waits() ? Clock{std::vector<int>(clock.turns.size())} : clock;
  for (const EventId event : plan_.tasks[task].waits) clocks_[task].absorb(event_clocks_[event]);
  clock.absorb(clocks_[task]);
  if (seats_[task].worker < 0) {
    clock.dynamic.add(task);
  } else {
    ++clock.turns[seats_[task].worker];
  }
  for (const EventId event : plan_.tasks[task].notifies) {
    ++arrivals_[event];
    if (plan_.lowering(event) == Lowering::kCounter && !plan_.is_grouped(event)) event_clocks_[event].absorb(clock);
  }
}

/// Takes every worker to its next ready queue, or to its end.
void HappensBefore::run_static_tasks() {
  const auto next_of = [this](std::size_t worker) {
    const int turn = worker_clocks_[worker].turns[worker];
    return turn < std::ssize(plan_.queues[worker]) ? plan_.queues[worker][turn] : -1;
  };
  for (bool progress = true; progress;) {
    progress = false;
    for (std::size_t worker = 0; worker < plan_.queues.size(); ++worker) {
      for (; next_of(worker) >= 0 && can_run(next_of(worker)); progress = true)
        run(next_of(worker), worker_clocks_[worker]);
    }
  }
  for (std::size_t worker = 0; worker < plan_.queues.size(); ++worker) {
    if (next_of(worker) >= 0) report_deadlock(next_of(worker), fmt::format("on SM {}", worker));
  }
}

void HappensBefore::drain(int queue) {
  for (std::size_t worker = 0; worker < plan_.queues.size(); ++worker) {
    const int turn = worker_clocks_[worker].turns[worker]++;
    if (turn < std::ssize(plan_.queues[worker]) && plan_.queues[worker][turn] == drain_entry(queue)) continue;
    throw Flaw(fmt::format("SM {} does not drain ready queue {} in its turn", worker, queue));
  }
  const auto [begin, end] = plan_.dynamic.queues[queue];
  for (auto task = static_cast<TaskId>(begin); task < end; ++task) {
    if (!can_run(task)) report_deadlock(task, fmt::format("in ready queue {}", queue));
    Clock clock = {std::vector<int>(plan_.queues.size())};
    run(task, clock);
  }
}

}  // namespace megaloom
