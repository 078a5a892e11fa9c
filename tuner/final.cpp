#include "core/support/statistics.h"
#include "tuner/standings.h"

namespace megaloom {
namespace {

/// The incumbent and the start come first, where they work.
std::vector<Knobs> finalists(const Standings& standings, const Knobs& start) {
  constexpr std::size_t kFinalists = 3;
  const std::map<Knobs, Trial>& trials = standings.trials();
  std::multimap<double, Knobs> ranked;
  for (const auto& [changes, trial] : trials) {
    if (trial.is_ok())
      ranked.emplace(changes == standings.incumbent() ? -2 : (changes == start ? -1 : trial.scaled_us), changes);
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

BenchResult result_from(const Answer& answer, std::size_t count, const SearchSpace& space, double bytes_per_us,
                        const char* start_name) {
  const std::vector<Knobs>& all = answer.order.candidates;
  const auto samples = [&](std::size_t index) -> const std::vector<double>& {
    return answer.timings[index].samples_us;
  };
  std::map<std::string, double> baselines = answer.libraries;
  std::size_t holder = 0;
  for (std::size_t index = 0; index < count; ++index) {
    if (all[index] != space.start().changes) continue;
    baselines[start_name] = median(samples(index));
    if (median(samples(index)) < median(samples(holder))) holder = index;  // never end slower than the default
  }
  std::size_t winner = holder;
  for (std::size_t index = 0; index < count; ++index) {
    if (is_clearly_faster(samples(index), samples(holder)) && median(samples(index)) < median(samples(winner)))
      winner = index;
  }
  for (std::size_t index = count; index < all.size(); ++index) {
    if (answer.is_ok(index)) baselines[all[index].at("launch")] = median(samples(index));
  }
  BenchResult result = result_of(space.plan(all[winner]), samples(winner), bytes_per_us);
  result.baselines = std::move(baselines);
  return result;
}

}  // namespace

BenchResult hold_final(Executor& executor, Standings& standings, const SearchSpace& space, const Workload& workload,
                       double bytes_per_us, const char* start_name) {
  std::vector<Knobs> baselines;
  for (const Plan& plan : baselines_of(workload, space.plan({}))) baselines.push_back(plan.chosen_knobs());
  while (true) {
    std::vector<Knobs> all = finalists(standings, space.start().changes);
    const std::size_t count = all.size();
    all.insert(all.end(), baselines.begin(), baselines.end());
    const Answer answer = executor.call(standings.order(Order::Kind::kCompare, all));
    if (answer.timings.empty()) throw Bug("trial processes died three times while they compared the finalists");
    standings.require_same_machine(answer.machine);
    const bool has_failures = standings.overturn_failures(answer, count);
    const bool faulted = answer.timings.back().verdict == Verdict::kFault;
    if (!has_failures && !faulted) return result_from(answer, count, space, bytes_per_us, start_name);
    if (!has_failures) baselines.clear();
  }
}

bool beats_outsider(Executor& executor, const Standings& standings, const BenchResult& winner) {
  const std::optional<Knobs>& outsider = standings.outsider();
  if (!outsider) return true;
  const Answer duel = executor.call(standings.order(Order::Kind::kCompare, {winner.changed_knobs, *outsider}));
  return duel.is_ok(0) && (!duel.is_ok(1) || is_clearly_faster(duel.timings[0].samples_us, duel.timings[1].samples_us));
}

}  // namespace megaloom
