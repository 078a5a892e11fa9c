#pragma once

#include <algorithm>
#include <iterator>
#include <stdexcept>

#include "core/ir/plan.h"

namespace megaloom {

/// Kept as ranges: what precedes a task is mostly whole grids.
class TaskSet {
 public:
  void add(TaskId task) { add_ranges({{task, task + 1}}); }
  void add(const TaskSet& other) { add_ranges(other.ranges_); }

  [[nodiscard]] bool contains(TaskId task) const {
    const auto range = std::ranges::upper_bound(ranges_, task, {}, &Interval::end);
    return range != ranges_.end() && range->begin <= task;
  }

 private:
  void add_ranges(const std::vector<Interval>& more) {
    if (more.empty()) return;
    std::vector<Interval> all;
    std::ranges::merge(ranges_, more, std::back_inserter(all), {}, &Interval::begin, &Interval::begin);
    ranges_.clear();
    for (const Interval& range : all) {
      if (ranges_.empty() || ranges_.back().end < range.begin) ranges_.push_back(range);
      ranges_.back().end = std::max(ranges_.back().end, range.end);
    }
  }

  std::vector<Interval> ranges_;
};

/// Thrown inside the verifier, and caught at its door.
struct Flaw : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// The order that queues and counters force on tasks, as vector clocks. In-data events delay a task but order no
/// memory, so they take part in finding deadlocks and add nothing to the clocks. The same goes for the events of
/// groups: a task may have to wait for any of their producers, and is sure to follow none.
class HappensBefore {
 public:
  /// Runs the plan in the abstract. Throws a Flaw if it cannot finish.
  explicit HappensBefore(const Plan& plan);

  /// Whether all that `earlier` did is visible when `later` starts.
  [[nodiscard]] bool ordered(TaskId earlier, TaskId later) const {
    const Seat seat = seats_[earlier];
    return seat.worker < 0 ? clocks_[later].dynamic.contains(earlier) : clocks_[later].turns[seat.worker] > seat.turn;
  }

 private:
  /// A dynamic task has none.
  struct Seat {
    int worker = -1;
    int turn = 0;
  };
  /// The tasks that are known to be done.
  struct Clock {
    std::vector<int> turns;  ///< of each worker
    TaskSet dynamic;

    void absorb(const Clock& other);
  };

  void seat_tasks();
  [[nodiscard]] bool has_fired(EventId event) const { return arrivals_[event] >= plan_.events[event].count; }
  [[nodiscard]] bool can_run(TaskId task) const;
  [[noreturn]] void report_deadlock(TaskId task, const std::string& where) const;
  void run(TaskId task, Clock& clock);
  void run_static_tasks();
  void drain(int queue);

  const Plan& plan_;
  std::vector<Seat> seats_;
  std::vector<Clock> clocks_;
  std::vector<Clock> worker_clocks_;
  std::vector<Clock> event_clocks_;
  std::vector<int> arrivals_;
};

/// Throws a Flaw unless every dynamic task is pushed exactly once, and only after all of its producers in the same
/// ready queue have been claimed.
void check_claims(const Plan& plan);

}  // namespace megaloom
