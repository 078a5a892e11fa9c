#include "tuner/search/cost_model.h"

#include <Eigen/Cholesky>
#include <algorithm>

namespace megaloom {
namespace {

// How large each part of the simulator's error is expected to be, as a share of the time.
constexpr double kBias = 0.3;          // of a whole study
constexpr double kSlope = 0.5;         // of a difference that it predicts
constexpr double kKnobEffect = 0.02;   // of one changed knob
constexpr double kInteraction = 0.02;  // of several together
constexpr double kNoise = 0.003;
constexpr double kReach = 3;            // in differing knobs, of an interaction
constexpr double kAcrossStudies = 0.5;  // the correlation of a knob's effects
// One knob that the simulator gets backwards must not make the slowest plans look the fastest.
constexpr double kSlopeReach = 0.1;

}  // namespace

struct CostModel::Fit {
  std::vector<Observation> observations;
  std::map<int, double> usual_us;  ///< each study's first prediction
  Eigen::LLT<Eigen::MatrixXd> factor;
  Eigen::VectorXd weights;

  [[nodiscard]] double covariance(const Observation& a, const Observation& b) const {
    double shared = 0;
    auto differing = static_cast<double>(b.changes.size());
    for (const auto& [knob, value] : a.changes) {
      const auto other = b.changes.find(knob);
      differing += other == b.changes.end() ? 1 : 0;
      shared += other != b.changes.end() && other->second == value ? 1 : 0;
    }
    const double of_knobs =
        kKnobEffect * kKnobEffect * shared + kInteraction * kInteraction * std::exp((shared - differing) / kReach);
    if (a.study != b.study) return kAcrossStudies * of_knobs;
    const double usual = usual_us.contains(a.study) ? usual_us.at(a.study) : a.predicted_us;
    const auto difference = [usual](const Observation& one) {
      return std::clamp(std::log(one.predicted_us / usual), -kSlopeReach, kSlopeReach);
    };
    return kBias * kBias + of_knobs + kSlope * kSlope * difference(a) * difference(b);
  }

  [[nodiscard]] Eigen::VectorXd covariances(const Observation& point) const {
    Eigen::VectorXd all(std::ssize(observations));
    for (Eigen::Index index = 0; index < all.size(); ++index) all[index] = covariance(point, observations[index]);
    return all;
  }
};

CostModel::CostModel(std::vector<Observation> observations) : fit_(std::make_shared<Fit>()) {
  fit_->observations = std::move(observations);
  const Eigen::Index count = std::ssize(fit_->observations);
  for (const Observation& one : fit_->observations) fit_->usual_us.emplace(one.study, one.predicted_us);
  Eigen::MatrixXd covariance(count, count);
  Eigen::VectorXd errors(count);
  for (Eigen::Index index = 0; index < count; ++index) {
    const Observation& one = fit_->observations[index];
    covariance.col(index) = fit_->covariances(one);
    covariance(index, index) += kNoise * kNoise;
    errors[index] = std::log(one.measured_us / one.predicted_us);
  }
  fit_->weights = fit_->factor.compute(covariance).solve(errors);
}

CostModel::Estimate CostModel::estimate(const Knobs& changes, double predicted_us) const {
  const Observation point = {changes, predicted_us};
  const Eigen::VectorXd related = fit_->covariances(point);
  const double variance = fit_->covariance(point, point) - fit_->factor.matrixL().solve(related).squaredNorm();
  return {std::log(predicted_us) + related.dot(fit_->weights), std::sqrt(std::max(variance, 0.0))};
}

}  // namespace megaloom
