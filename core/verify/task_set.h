#pragma once

#include <algorithm>
#include <iterator>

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

}  // namespace megaloom
