#include "db/effects.h"

#include <Eigen/Cholesky>

#include "core/support/statistics.h"

namespace megaloom {
namespace {

using Setting = std::pair<std::string, std::string>;

/// Takes each trial's time for a product: of one factor for the study, and one for each of its changes.
std::map<Setting, double> fitted_changes(const std::vector<Trial>& trials) {
  constexpr std::size_t kMostSettings = 2000;  // the fit is cubic in them
  constexpr double kPull = 1e-3;               // towards no effect, which settles what the trials leave open
  std::map<Setting, Eigen::Index> columns;     // column 0 is the study's
  for (const Trial& trial : trials) {
    for (const auto& change : trial.changes) columns.emplace(change, columns.size() + 1);
  }
  if (columns.size() > kMostSettings) return {};
  Eigen::MatrixXd together = Eigen::MatrixXd::Zero(std::ssize(columns) + 1, std::ssize(columns) + 1);
  Eigen::VectorXd log_times = Eigen::VectorXd::Zero(together.rows());
  for (const Trial& trial : trials) {
    if (!trial.is_ok()) continue;
    std::vector<Eigen::Index> own = {0};
    for (const auto& change : trial.changes) own.push_back(columns.at(change));
    together(own, own).array() += 1;
    log_times(own).array() += std::log(trial.scaled_us);
  }
  const Eigen::VectorXd counts = together.diagonal();
  together.diagonal().tail(std::ssize(columns)).array() += kPull;
  const Eigen::VectorXd effects = together.ldlt().solve(log_times);
  std::map<Setting, double> changes;
  for (const auto& [setting, column] : columns) {
    if (counts[column] > 0 && counts[column] < counts[0]) changes[setting] = std::expm1(effects[column]);
  }
  return changes;
}

}  // namespace

std::vector<KnobEffect> knob_effects(const std::vector<Trial>& trials) {
  std::map<std::string, double> times;
  for (const Trial& trial : trials) {
    if (trial.is_ok()) times[to_text(trial.changes)] = trial.scaled_us;
  }
  struct Tally {
    KnobEffect effect;
    std::vector<double> ratios;
  };
  std::map<Setting, Tally> tallies;
  for (const Trial& trial : trials) {
    for (const auto& [knob, value] : trial.changes) {
      auto& [effect, ratios] = tallies.try_emplace({knob, value}, Tally{{knob, value}}).first->second;
      ++effect.trials;
      if (!trial.is_ok()) {
        ++effect.failed;
        continue;
      }
      if (effect.best_us == 0 || trial.scaled_us < effect.best_us) effect.best_us = trial.scaled_us;
      Knobs twin = trial.changes;
      twin.erase(knob);
      if (const auto time = times.find(to_text(twin)); time != times.end())
        ratios.push_back(trial.scaled_us / time->second);
    }
  }
  const std::map<Setting, double> fitted = fitted_changes(trials);
  std::vector<KnobEffect> effects;
  for (auto& [key, tally] : tallies) {
    tally.effect.pairs = static_cast<int>(tally.ratios.size());
    if (!tally.ratios.empty()) {
      tally.effect.change = median(tally.ratios) - 1;
    } else if (fitted.contains(key)) {
      tally.effect.change = fitted.at(key);
    }
    effects.push_back(std::move(tally.effect));
  }
  std::ranges::stable_sort(effects, {}, [](const KnobEffect& effect) { return effect.change.value_or(INFINITY); });
  return effects;
}

}  // namespace megaloom
