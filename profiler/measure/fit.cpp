#include "profiler/measure/fit.h"

#include <Eigen/Cholesky>

#include "core/support/parallel.h"
#include "core/support/statistics.h"
#include "profiler/measure/fit_tiles.h"
#include "profiler/simulator/simulator.h"
#include "profiler/trace/step_view.h"

namespace megaloom {
namespace {

constexpr auto kPhases = static_cast<int64_t>(Phase::kFinish) + 1;
constexpr int64_t kFactors = std::ssize(kCardTimes) + kPhases;

/// A factor is on one of the card's times, or on a phase of all tiles: their own times include tracing and queueing.
void scale(Calibration& card, int64_t index, double logarithm) {
  if (index < std::ssize(kCardTimes)) {
    card.*kCardTimes.at(index).second *= std::exp(logarithm);
    return;
  }
  for (auto& [kind, rates] : card.tiles) {
    for (std::size_t term = 0; term < rates.size(); ++term) {
      if (static_cast<int64_t>(kTerms.at(term).phase) == index - std::ssize(kCardTimes))
        rates.at(term) *= std::exp(logarithm);
    }
  }
}

/// Of the critical path, by role.
std::map<std::string, double> path_shares(const trace::Trace& trace) {
  std::map<std::string, double> shares;
  for_each_step(trace, [&](const trace::StepView& view) {
    const auto all = static_cast<double>((view.step().end - view.step().start) * std::ssize(trace.steps));
    for (const trace::Segment& segment : critical_path(view))
      shares[trace.operator_of(*segment.span).role] += static_cast<double>(segment.end - segment.start) / all;
  });
  return shares;
}

/// A probe's relative error on its step, and then on each role's share of that.
class Errors {
 public:
  explicit Errors(const Probe& probe) : probe_(probe) {
    if (probe.traced) shares_ = path_shares(*probe.traced);
  }

  [[nodiscard]] std::vector<double> of(const Calibration& card) const {
    constexpr double kRoleWeight = 0.15;
    constexpr double kSmallShare = 0.05;
    trace::Trace trace = trace::outline(probe_.plan);
    trace.add_step(simulate(probe_.plan, card), 0);
    std::vector errors = {
        std::log((card.launch + static_cast<double>(trace.steps.front().end)) / 1e3 / probe_.measured_us)};
    std::map<std::string, double> predicted = path_shares(trace);
    for (const auto& [role, share] : shares_)
      errors.push_back(kRoleWeight * (predicted[role] - share) / std::max(share, kSmallShare));
    return errors;
  }

 private:
  const Probe& probe_;
  std::map<std::string, double> shares_;
};

Eigen::VectorXd all_errors(const Calibration& card, const std::vector<Errors>& probes) {
  std::vector<std::vector<double>> each(probes.size());
  parallel_for(std::ssize(probes), [&](int64_t index) { each[index] = probes[index].of(card); });
  std::vector<double> all;
  for (const std::vector<double>& errors : each) all.insert(all.end(), errors.begin(), errors.end());
  // Squared, a large error then counts only linearly: what the model cannot explain should not bend the rest.
  constexpr double kUsual = 0.02;
  for (double& error : all) error /= std::sqrt(std::hypot(1, error / kUsual));
  return Eigen::Map<Eigen::VectorXd>(all.data(), std::ssize(all));
}

}  // namespace

Calibration fit_calibration(Calibration card, const std::vector<Probe>& probes) {
  constexpr int kRounds = 6;
  constexpr double kNudge = 0.15;
  constexpr double kPull = 0.002;  // a doubling costs as much as an error of 5% in one step
  fit_tiles(card, probes);
  const std::vector<Errors> targets(probes.begin(), probes.end());
  Eigen::VectorXd moved = Eigen::VectorXd::Zero(kFactors);
  for (int round = 0; round < kRounds; ++round) {
    const Eigen::VectorXd errors = all_errors(card, targets);
    Eigen::MatrixXd slopes(errors.size(), kFactors);
    for (int64_t index = 0; index < kFactors; ++index) {
      Calibration nudged = card;
      scale(nudged, index, kNudge);
      slopes.col(index) = (all_errors(nudged, targets) - errors) / kNudge;
    }
    const Eigen::MatrixXd normal = slopes.transpose() * slopes + kPull * Eigen::MatrixXd::Identity(kFactors, kFactors);
    const Eigen::VectorXd step =
        0.7 * normal.ldlt().solve(-slopes.transpose() * errors - kPull * moved).cwiseMax(-0.5).cwiseMin(0.5);
    moved += step;
    for (int64_t index = 0; index < kFactors; ++index) scale(card, index, step[index]);
  }
  return card;
}

double median_error(const Calibration& card, const std::vector<Probe>& probes) {
  std::vector<double> errors(probes.size());
  parallel_for(std::ssize(probes), [&](int64_t index) {
    errors[index] = std::abs(predict(probes[index].plan, card) / probes[index].measured_us - 1);
  });
  return median(errors);
}

}  // namespace megaloom
