#include "profiler/trace/curve.h"

#include <algorithm>
#include <numeric>

namespace megaloom::trace {
namespace {

double bin_length(const Step& step, std::size_t bins) {
  return static_cast<double>(std::max<Time>(step.end - step.start, 1)) / static_cast<double>(bins);
}

}  // namespace

void Curve::add_step(const Step& step, const std::vector<double>& means) {
  Piece piece = {static_cast<double>(step.start), bin_length(step, means.size())};
  piece.integral.reserve(means.size() + 1);
  piece.integral.push_back(pieces_.empty() ? 0 : pieces_.back().integral.back());
  for (const double mean : means) piece.integral.push_back(piece.integral.back() + mean * piece.bin_ns);
  pieces_.push_back(std::move(piece));
}

double Curve::until(double time) const {
  const auto next = std::ranges::upper_bound(pieces_, time, {}, &Piece::start);
  if (next == pieces_.begin()) return 0;
  const auto& [start, bin_ns, integral] = *std::prev(next);
  const double place = std::clamp((time - start) / bin_ns, 0.0, static_cast<double>(integral.size() - 1));
  const std::size_t bin = std::min(static_cast<std::size_t>(place), integral.size() - 2);
  return integral[bin] + (integral[bin + 1] - integral[bin]) * (place - static_cast<double>(bin));
}

std::vector<double> busy_workers(const StepView& view, std::size_t bins) {
  const double bins_per_ns = 1 / bin_length(view.step(), bins);
  std::vector<double> changes(bins + 2);
  const auto change = [&](Time time, double by) {
    const double place = static_cast<double>(time - view.step().start) * bins_per_ns;
    const auto bin = static_cast<std::size_t>(place);
    changes[bin] += by * (static_cast<double>(bin + 1) - place);
    changes[bin + 1] += by * (place - static_cast<double>(bin));
  };
  for (const Span& span : view.spans()) {
    change(span.computing(), 1);
    change(span.picked_up + span.finished, -1);
  }
  changes.resize(bins);
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

Curve memory_idleness(const StepView& view) {
  const Trace& trace = view.trace();
  const std::size_t bins = view.spans().size() + 256;
  const double bin_ns = bin_length(view.step(), bins);
  const auto bin_of = [&](Time time) {
    return static_cast<std::size_t>(
        std::clamp(static_cast<double>(time - view.step().start) / bin_ns, 0.0, static_cast<double>(bins - 1)));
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

  changes.pop_back();
  double requested = 0;
  double backlog = 0;
  for (double& bin : changes) {  // which becomes its idle share
    requested += bin;
    backlog += requested - bin_ns;
    bin = std::max(-backlog, 0.0) / bin_ns;
    backlog = std::max(backlog, 0.0);
  }
  Curve idleness;
  idleness.add_step(view.step(), changes);
  return idleness;
}

std::vector<double> memory_throughput(const StepView& view, std::size_t bins) {
  const Curve idleness = memory_idleness(view);
  const double bin_ns = bin_length(view.step(), bins);
  std::vector<double> rates(bins);
  for (std::size_t bin = 0; bin < bins; ++bin) {
    const double start = static_cast<double>(view.step().start) + bin_ns * static_cast<double>(bin);
    rates[bin] = view.trace().provenance.bytes_per_us * std::max(1 - idleness.mean(start, start + bin_ns), 0.0);
  }
  return rates;
}

}  // namespace megaloom::trace
