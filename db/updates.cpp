#include "db/updates.h"

#include <utility>

namespace megaloom {

std::vector<StudyUpdate> DatabaseFollower::updates() {
  std::vector<StudyUpdate> all;
  for (const StoredStudy& study : database_.studies()) {
    const Seen now = {database_.digest_of_outcomes(study.id),
                      {study.winner, study.winner_us, study.origin.weight},
                      study.draft_lengths};
    const Seen before = std::exchange(studies_[study.id], now);
    StudyUpdate update = {study.key, study.origin};
    if (now.outcomes != before.outcomes) update.trials = database_.trials(study.id);
    std::erase_if(update.trials, [&](const Trial& trial) {
      const auto [known, is_new] = verdicts_.emplace(trial.id, trial.verdict);
      return !is_new && std::exchange(known->second, trial.verdict) == trial.verdict;
    });
    if (study.winner != 0 && now.winner != before.winner) {
      update.winners = {
          {database_.trial(study.winner).knobs, study.winner_us, study.floor_us, database_.winner_trace(study.id)}};
    }
    if (now.draft_lengths != before.draft_lengths) update.draft_lengths = now.draft_lengths;
    if (!update.trials.empty() || !update.winners.empty() || !update.draft_lengths.empty())
      all.push_back(std::move(update));
  }
  return all;
}

void apply_update(Database& database, const StudyUpdate& update) {
  const StudyId study = database.open_study(update.key, update.origin).id;
  database.add(study, update.trials, Database::Conflict::kReplaceFailed);
  for (const Trial& trial : update.trials) {
    if (!trial.is_ok()) database.overturn(study, trial.knobs, trial.verdict, trial.detail);
  }
  for (const Database::Winner& winner : update.winners) database.set_winner(study, winner, update.origin, true);
  database.set_draft_lengths(study, update.draft_lengths);
}

}  // namespace megaloom
