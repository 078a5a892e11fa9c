#include "profiler/measure/fit_tiles.h"

#include <Eigen/Core>
#include <set>

#include "core/ir/resolve.h"
#include "profiler/simulator/demands.h"
#include "profiler/trace/step_view.h"

namespace megaloom {
namespace {

using Vector = Eigen::Matrix<double, kTerms.size(), 1>;

struct Observation {
  Observation(const Terms& all, std::initializer_list<Phase> phases, double ns) : amounts(all.data()), time(ns) {
    for (int term = 0; term < amounts.size(); ++term) {
      if (std::ranges::count(phases, kTerms.at(term).phase) == 0) amounts[term] = 0;
    }
  }

  Vector amounts;
  double time;
};

/// Of one role in one probe.
struct RoleObservations {
  std::vector<Observation> work;
  std::vector<Observation> early;  ///< how long after the signal a task that was waiting had its inputs
  std::vector<Observation> late;   ///< how long one took to get inputs that were already there
};

using Observations = std::map<std::string, std::vector<Observation>>;

/// Takes the median of each role. Its work is that of its tasks on the critical path, since those are the ones that
/// matter.
void observe(const Plan& symbolic, const trace::Trace& trace, const Calibration& card, Observations& by_kind) {
  constexpr trace::Time kLongestSetup = 1500;
  const Plan plan = resolve(symbolic);
  const std::vector<Demands> demands = demands_of(plan, plan.streamed_bytes());
  std::map<std::pair<std::string, std::string>, RoleObservations> roles;
  for_each_step(trace, [&](const trace::StepView& view) {
    std::set<const trace::Span*> critical;
    for (const trace::Segment& segment : critical_path(view)) critical.insert(segment.span);
    for (const trace::Span& span : view.spans()) {
      const Task& task = plan.tasks[span.task];
      const TaskGrid& grid = plan.grids[task.grid];
      const int64_t bytes = trace.tasks[span.task].bytes;
      if (grid.is_idle(task.at) || (grid.has_blocks() && bytes == 0) || demands[task.grid].reads_in_parts()) continue;
      RoleObservations& role = roles[{demands[task.grid].kind(), grid.role}];
      const Terms amounts = demands[task.grid].amounts(bytes);
      const std::optional<trace::Blocker> blocker = view.blocker(span);
      if (critical.contains(&span))
        role.work.push_back(
            {amounts, {Phase::kBegin, Phase::kStream, Phase::kFinish}, static_cast<double>(span.compute())});
      if (!blocker) continue;
      const bool is_in_data = trace.event_tensors[trace.events[blocker->event].tensor].in_data;
      if (span.picked_up > blocker->fired) {
        role.late.push_back(
            {amounts, {Phase::kSetup, Phase::kReceive}, span.inputs_ready - (is_in_data ? 0 : card.counter_hop)});
      } else if (span.picked_up + kLongestSetup < blocker->fired) {
        const auto hop = static_cast<double>(span.ready() - blocker->fired);
        role.early.push_back({amounts, {Phase::kReceive}, hop - (is_in_data ? card.in_data_hop : card.counter_hop)});
      }
    }
  });
  for (auto& [names, role] : roles) {
    for (std::vector<Observation>* alike : {&role.work, &role.early, &role.late}) {
      std::ranges::sort(*alike, {}, &Observation::time);
      if (!alike->empty()) by_kind[names.first].push_back(alike->at(alike->size() / 2));
    }
  }
}

/// Minimizes relative errors by coordinate descent. A weak pull decides between terms that always go together.
Terms fit(const Terms& before, const std::vector<Observation>& observations) {
  constexpr double kShortest = 500;  // an error in less time than this counts as one in this much
  constexpr double kPull = 0.001;
  constexpr int kSweeps = 2000;
  Terms most;
  most.fill(INFINITY);
  most[kSharedKb] = kSlowestSharedKb;
  const Vector prior(before.data());
  Eigen::Matrix<double, kTerms.size(), kTerms.size()> normal;
  normal.setZero();
  Vector target = Vector::Zero();
  for (const auto& [amounts, time] : observations) {
    const double weight = std::pow(std::max(time, kShortest), -2);
    normal += weight * amounts * amounts.transpose();
    target += weight * time * amounts;
  }
  target += kPull * normal.diagonal().cwiseProduct(prior);
  normal.diagonal() *= 1 + kPull;
  Terms after = before;
  Eigen::Map<Vector> rates(after.data());
  for (int turn = 0; turn < kSweeps * rates.size(); ++turn) {
    const Eigen::Index term = turn % rates.size();
    if (normal(term, term) == 0) continue;
    const double best = rates[term] + (target[term] - normal.row(term).dot(rates)) / normal(term, term);
    rates[term] = std::clamp(best, 0.0, most.at(term));
  }
  return after;
}

}  // namespace

void fit_tiles(Calibration& card, const std::vector<Probe>& probes) {
  Observations by_kind;
  for (const Probe& probe : probes) {
    if (probe.traced) observe(probe.plan, *probe.traced, card, by_kind);
  }
  for (const auto& [kind, observations] : by_kind) {
    const Terms rates = fit(card.rates_of(kind), observations);
    card.tiles[kind] = rates;
  }
}

}  // namespace megaloom
