#include "db/effects.h"

#include "core/support/statistics.h"

namespace megaloom {

std::vector<KnobEffect> knob_effects(const std::vector<Trial>& trials) {
  std::map<std::string, double> times;
  for (const Trial& trial : trials) {
    if (trial.is_ok()) times[to_text(trial.changes)] = trial.scaled_us;
  }
  struct Tally {
    KnobEffect effect;
    std::vector<double> ratios;
  };
  std::map<std::pair<std::string, std::string>, Tally> tallies;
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
  std::vector<KnobEffect> effects;
  for (auto& [key, tally] : tallies) {
    tally.effect.pairs = static_cast<int>(tally.ratios.size());
    if (!tally.ratios.empty()) tally.effect.change = median(tally.ratios) - 1;
    effects.push_back(std::move(tally.effect));
  }
  std::ranges::stable_sort(effects, {}, [](const KnobEffect& effect) { return effect.change.value_or(INFINITY); });
  return effects;
}

}  // namespace megaloom
