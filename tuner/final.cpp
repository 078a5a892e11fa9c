#include "core/support/statistics.h"
#include "tuner/standings.h"

namespace megaloom {
namespace {

/// The incumbent and the start come first, where they work.
std::vector<Knobs> finalists(const Standings& standings, const Knobs& start) {
  constexpr std::size_t kFinalists = 3;
  constexpr double kPerChange = 0.001;  // or the luckiest of many equals would crowd out the plainest
  const std::map<Knobs, Trial>& trials = standings.trials();
  std::multimap<double, Knobs> ranked;
  for (const auto& [changes, trial] : trials) {
    const double time = trial.scaled_us * (1 + kPerChange * static_cast<double>(changes.size()));
    if (trial.is_ok()) ranked.emplace(changes == standings.incumbent() ? -2 : (changes == start ? -1 : time), changes);
  }
  if (ranked.empty()) {
    const bool is_wrong =
        std::ranges::any_of(trials, [](const auto& one) { return one.second.verdict == Verdict::kWrongResult; });
    throw Error(is_wrong ? Failure::kWrongResult : Failure::kBug,
                "no candidate works; the first failed with: " +
                    (trials.empty() ? "a lost trial process" : trials.begin()->second.detail));
  }
  std::vector<Knobs> chosen;
  std::size_t challengers = 0;
  for (auto next = ranked.begin(); next != ranked.end() && (next->first < 0 || challengers++ < kFinalists); ++next)
    chosen.push_back(next->second);
  return chosen;
}

/// Of those that tie with the fastest and are no slower than the start, the one with the fewest changes. Of several
/// such, the first: so the incumbent stays.
std::size_t winner_of(const Answer& answer, std::size_t count, const Knobs& start) {
  const std::span all = std::span(answer.order.candidates).first(count);
  const auto time_of = [](const Timing& timing) { return median(timing.samples_us); };
  const Timing& fastest = *std::ranges::min_element(std::span(answer.timings).first(count), {}, time_of);
  const auto plain = std::ranges::find(all, start);
  const double limit = plain == all.end() ? INFINITY : time_of(answer.timings[plain - all.begin()]);
  std::optional<std::size_t> winner;
  for (std::size_t index = 0; index < count; ++index) {
    const Timing& timing = answer.timings[index];
    if (is_clearly_faster(fastest.samples_us, timing.samples_us) || time_of(timing) > limit) continue;
    if (!winner || all[index].size() < all[*winner].size()) winner = index;
  }
  return winner.value_or(0);
}

std::map<std::string, double> baseline_times(const Answer& answer, std::size_t count, const Knobs& start,
                                             const char* start_name) {
  std::map<std::string, double> times = answer.libraries;
  for (std::size_t index = 0; index < answer.order.candidates.size(); ++index) {
    const Knobs& knobs = answer.order.candidates[index];
    if (answer.is_ok(index) && (index >= count || knobs == start))
      times[index < count ? start_name : knobs.at("launch")] = median(answer.timings[index].samples_us);
  }
  return times;
}

}  // namespace

BenchResult hold_final(Executor& executor, Standings& standings, const SearchSpace& space, const Workload& workload,
                       double bytes_per_us, const char* start_name) {
  const Knobs& start = space.start().changes;
  std::vector<Knobs> field = finalists(standings, start);
  bool has_favourite = field.size() == 1;  // which is then the first
  for (bool baselines_work = true;;) {
    std::vector<Knobs> all = field;
    // They share the tiles of the plan that they are compared with, as in bench.
    if (has_favourite && baselines_work) {
      for (const Plan& plan : baselines_of(workload, space.plan(field[0]))) all.push_back(plan.chosen_knobs());
    }
    const Answer answer = executor.call(standings.order(Order::Kind::kCompare, all));
    if (answer.timings.empty()) throw Bug("trial processes died three times while they compared the finalists");
    standings.require_same_machine(answer.machine);
    if (standings.overturn_failures(answer, field.size())) {
      field = finalists(standings, start);
      has_favourite = field.size() == 1;
    } else if (answer.timings.back().verdict == Verdict::kFault) {
      baselines_work = false;
    } else if (const std::size_t winner = winner_of(answer, field.size(), start); !has_favourite || winner != 0) {
      std::erase_if(field, [&](const Knobs& changes) { return changes != start || changes == all[winner]; });
      field.insert(field.begin(), all[winner]);
      has_favourite = true;
    } else {
      BenchResult result = result_of(space.plan(field[0]), answer.timings[0].samples_us, bytes_per_us);
      result.baselines = baseline_times(answer, field.size(), start, start_name);
      return result;
    }
  }
}

bool beats_outsider(Executor& executor, const Standings& standings, const BenchResult& winner) {
  const std::optional<Knobs>& outsider = standings.outsider();
  if (!outsider) return true;
  const Answer duel = executor.call(standings.order(Order::Kind::kCompare, {winner.changed_knobs, *outsider}));
  return duel.is_ok(0) && (!duel.is_ok(1) || is_clearly_faster(duel.timings[0].samples_us, duel.timings[1].samples_us));
}

}  // namespace megaloom
