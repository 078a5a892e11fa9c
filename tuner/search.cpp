#include "tuner/search.h"

#include <algorithm>

namespace megaloom {

std::optional<Knobs> Search::ask() {
  if (asked_.empty()) return *asked_.insert(pinned_).first;
  const auto moved = [](Knobs knobs, const Move& move) {
    knobs[move.knob] = move.value;
    return knobs;
  };
  const auto tries = [this](const Move& move) -> int& { return tries_[{move.knob, move.value}]; };

  // A move that lost around an earlier best waits until the untried ones have had their turn.
  std::ranges::shuffle(moves_, random_);
  std::ranges::stable_sort(moves_, {}, tries);
  for (const Move& move : moves_) {
    const auto [candidate, is_new] = asked_.insert(moved(best_, move));
    if (!is_new) continue;
    ++tries(move);
    return *candidate;
  }
  for (const Move& first : moves_) {
    for (const Move& second : moves_) {
      const auto [candidate, is_new] = asked_.insert(moved(moved(best_, first), second));
      if (!is_new) continue;
      ++tries(first);
      ++tries(second);
      return *candidate;
    }
  }
  return std::nullopt;
}

void Search::tell(const Knobs& candidate, const std::vector<Knob>& space, std::optional<double> microseconds) {
  const bool improves = microseconds && (!best_time_ || *microseconds < *best_time_);
  if (!improves && candidate != pinned_) return;  // a start that fails still has neighbours
  best_ = candidate;
  best_time_ = microseconds;
  moves_.clear();
  for (const Knob& knob : space) {
    // The other ways to launch are the baselines that the winner is shown beside.
    if (pinned_.contains(knob.name) || knob.name == "launch") continue;
    for (const std::string& choice : knob.choices) {
      if (choice != knob.value) moves_.push_back({knob.name, choice});
    }
  }
}

}  // namespace megaloom
