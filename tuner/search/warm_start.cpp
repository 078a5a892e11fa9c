#include <cmath>

#include "tuner/search/search.h"

namespace megaloom {

WarmStart warm_start(Database& database, const StoredStudy& study, double floor_us) {
  constexpr int kStudies = 3;
  constexpr int kTrialsOfEach = 50;
  const auto apart = [](double a, double b) { return std::abs(std::log(a / b)); };
  std::multimap<double, StoredStudy> nearest;
  for (StoredStudy& other : database.studies()) {
    const Study& key = other.key;
    if (other.id == study.id || other.winner == 0 || key.device != study.key.device || key.source != study.key.source)
      continue;
    const double distance =
        apart(key.batch, study.key.batch) + apart(key.context, study.key.context) / 4 + apart(other.floor_us, floor_us);
    nearest.emplace(distance, std::move(other));
  }
  WarmStart warm;
  for (const auto& [distance, other] : nearest) {
    if (std::ssize(warm.winners) == kStudies) break;
    warm.winners.push_back(database.trial(other.winner).changes);
    for (const Trial& trial : database.best(other.id, kTrialsOfEach)) {
      if (trial.predicted_us > 0)
        warm.trials.push_back(
            {trial.changes, trial.predicted_us, trial.scaled_us, static_cast<int>(warm.winners.size())});
    }
  }
  return warm;
}

}  // namespace megaloom
