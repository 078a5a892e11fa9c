#pragma once

#include "profiler/timeline/timeline.h"

namespace megaloom::trace {

/// A task's place among the others of its step.
struct Neighbours {
  std::optional<Blocker> blocker;
  std::vector<const Span*> producers;  ///< the last to end first
  std::vector<const Span*> consumers;  ///< the first to have its inputs first
};
Neighbours neighbours(const Timeline& timeline, const Span& span);

/// All times are microseconds, summed over the SMs.
struct RangeStatistics {
  Time start = 0;
  Time end = 0;
  std::int64_t tasks = 0;
  Breakdown states{};
  std::vector<std::pair<std::string, double>> compute_by_role;  ///< largest first
  double bytes_per_us = 0;
};
RangeStatistics range_statistics(const Timeline& timeline, Time start, Time end);

/// For each operator, whether the text, in any case, is its role or else a part of its name or its tile's. What
/// follows a "(" is ignored.
std::vector<bool> matching_operators(const Trace& trace, const std::string& text);
/// The first task of the next matching operator to start after `after`, round to the beginning if need be. With a "("
/// in the text, the next run of the task so named.
const Span* find_next(const Timeline& timeline, const std::string& text, const Span* after);

/// When an operator of that name first computes in a step.
std::optional<Time> start_of(const Timeline& timeline, const std::string& name, std::size_t step);

/// Whether a stretch of the critical path is charged to that cause.
bool is_part_of(const Trace& trace, const Segment& segment, const Cause& cause);

/// The first whole number between the dots of an operator's name.
std::optional<int> layer_of(const Operator& op);

}  // namespace megaloom::trace
