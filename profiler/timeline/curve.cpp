#include "profiler/timeline/curve.h"

#include <algorithm>
#include <numeric>

#include "profiler/trace/memory_load.h"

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
    change(span.ready() + span.weight_wait, 1);
    change(span.picked_up + span.finished, -1);
  }
  changes.resize(bins);
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

std::vector<double> memory_throughput(const StepView& view, std::size_t bins) {
  const MemoryLoad load(view.trace(), view);
  const double bin_ns = bin_length(view.step(), bins);
  const auto edge = [&](std::size_t bin) {
    return view.step().start + static_cast<Time>(bin_ns * static_cast<double>(bin));
  };
  std::vector<double> rates(bins);
  for (std::size_t bin = 0; bin < bins; ++bin) {
    const Time end = std::max(edge(bin + 1), edge(bin) + 1);
    const double idle = load.idle_between(edge(bin), end) / static_cast<double>(end - edge(bin));
    rates[bin] = view.trace().provenance.bytes_per_us * std::max(1 - idle, 0.0);
  }
  return rates;
}

}  // namespace megaloom::trace
