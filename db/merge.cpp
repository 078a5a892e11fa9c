#include "core/support/statistics.h"
#include "db/database.h"

namespace megaloom {
namespace {

/// Two files may be scaled to different GPUs of one kind. The trials that both have say by how much.
double scale_between(const std::vector<Trial>& ours, const std::vector<Trial>& theirs) {
  std::map<Knobs, double> our_times;
  for (const Trial& trial : ours) {
    if (trial.is_ok()) our_times[trial.knobs] = trial.scaled_us;
  }
  std::vector<double> ratios;
  for (const Trial& trial : theirs) {
    if (trial.is_ok() && our_times.contains(trial.knobs)) ratios.push_back(our_times[trial.knobs] / trial.scaled_us);
  }
  return ratios.empty() ? 1 : median(ratios);
}

}  // namespace

std::int64_t Database::merge(Database& other) {
  std::int64_t added = 0;
  for (const StoredStudy& theirs : other.studies()) {
    const StoredStudy ours = open_study(theirs.key, theirs.origin);
    const std::vector<Trial> known = trials(ours.id);
    std::vector<Trial> arriving = other.trials(theirs.id);
    const double scale = scale_between(known, arriving);
    for (Trial& trial : arriving) trial.scaled_us *= scale;
    add(ours.id, arriving);
    added += count_trials(ours.id) - std::ssize(known);
    DraftLengths lengths = ours.draft_lengths;
    lengths.insert(theirs.draft_lengths.begin(), theirs.draft_lengths.end());
    set_draft_lengths(ours.id, lengths);

    // A faster winner from elsewhere was never timed beside ours, so that is left to the next tune.
    if (ours.winner != 0 || theirs.winner == 0) continue;
    const Knobs knobs = other.trial(theirs.winner).knobs;
    if (std::ranges::any_of(known, [&](const Trial& trial) { return trial.knobs == knobs && !trial.is_ok(); }))
      continue;
    set_winner(ours.id, {knobs, theirs.winner_us, theirs.floor_us, other.winner_trace(theirs.id)}, theirs.origin, true);
  }
  return added;
}

}  // namespace megaloom
