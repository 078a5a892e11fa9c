#include "profiler/trace/memory_load.h"

#include <algorithm>

namespace megaloom::trace {

MemoryLoad::MemoryLoad(const Trace& trace, const StepView& view) : start_(view.step().start) {
  const std::size_t bins = view.spans().size() + 256;
  bin_ns_ = static_cast<double>(std::max<Time>(view.step().end - start_, 1)) / static_cast<double>(bins);
  const auto bin_of = [&](Time time) {
    return static_cast<std::size_t>(
        std::clamp(static_cast<double>(time - start_) / bin_ns_, 0.0, static_cast<double>(bins - 1)));
  };

  // Each bin holds the change in nanoseconds of memory time requested per bin.
  std::vector<double> changes(bins + 1);
  const auto request = [&](Time from, Time to, double bytes) {
    const std::size_t first = bin_of(from);
    const std::size_t end = bin_of(to) + 1;
    const double per_bin = bytes / trace.provenance.bytes_per_us * 1e3 / static_cast<double>(end - first);
    changes[first] += per_bin;
    changes[end] -= per_bin;
  };
  for (const Span& span : view.spans()) {
    const auto bytes = static_cast<double>(trace.tasks[span.task].bytes);
    if (bytes == 0) continue;
    request(span.picked_up + span.load_start, span.picked_up + span.stall_start, bytes * span.share_before_stall);
    request(span.picked_up + span.stall_end, span.picked_up + span.load_end, bytes * (1 - span.share_before_stall));
  }

  double requested = 0;
  double backlog = 0;
  idle_.reserve(bins + 1);
  idle_.push_back(0);
  for (std::size_t bin = 0; bin < bins; ++bin) {
    requested += changes[bin];
    backlog += requested - bin_ns_;
    idle_.push_back(idle_.back() + std::max(-backlog, 0.0));
    backlog = std::max(backlog, 0.0);
  }
}

double MemoryLoad::idle_until(Time time) const {
  const double position =
      std::clamp(static_cast<double>(time - start_) / bin_ns_, 0.0, static_cast<double>(idle_.size() - 1));
  const std::size_t bin = std::min(static_cast<std::size_t>(position), idle_.size() - 2);
  return idle_[bin] + (idle_[bin + 1] - idle_[bin]) * (position - static_cast<double>(bin));
}

}  // namespace megaloom::trace
