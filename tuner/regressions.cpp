#include "tuner/regressions.h"

#include <array>
#include <set>

#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/statistics.h"
#include "db/studies/study.h"
#include "profiler/measure/bench.h"

namespace megaloom {
namespace {

using Outcome = CheckResult::Outcome;

void judge(const Answer& answer, double tolerance, CheckResult& result) {
  if (!answer.is_ok(0)) {
    const Timing timing = answer.timings.empty() ? Timing{Verdict::kFault, "its worker was lost"} : answer.timings[0];
    result.outcome = timing.verdict == Verdict::kWrongResult ? Outcome::kWrong : Outcome::kBroken;
    result.detail = fmt::format("{}: {}", to_text(timing.verdict), timing.detail);
    return;
  }
  const std::vector<double>& samples = answer.timings[0].samples_us;
  const double limit = result.study.winner_us * (1 + tolerance);
  const double spread = relative_spread(samples);
  const bool is_starved = answer.machine.bytes_per_us < 0.9 * result.study.origin.bytes_per_us;
  result.median_us = median(samples);
  result.detail =
      fmt::format("{:.1f} us {} against {:.1f} stored ({:+.1f}%)", result.median_us, to_text(answer.machine.source),
                  result.study.winner_us, 100 * (result.median_us / result.study.winner_us - 1));
  // Noise only ever slows a step, so a time within the limit stands whatever its spread.
  if (result.median_us <= limit) {
    result.outcome = Outcome::kPassed;
  } else if (is_starved || spread > std::max(tolerance, kNoisySpread)) {
    result.outcome = Outcome::kNoisy;
    result.detail += fmt::format("; samples spread by {:.1f}% and the GPU reads {:.2f} TB/s: is it in use?",
                                 100 * spread, answer.machine.bytes_per_us / 1e6);
  } else {
    result.outcome = Outcome::kSlower;
  }
}

void replay_winner(Executor& executor, const Machine& machine, const Trial& winner, const CheckSettings& settings,
                   CheckResult& result) {
  const auto& [id, key, origin, winner_id, winner_us, floor_us] = result.study;
  const Job job = {settings.workload.empty() ? origin.argument : settings.workload,
                   origin.layers,
                   machine.workers,
                   key.batch,
                   key.context,
                   key.routing,
                   resident_knobs(winner.knobs)};
  if (const Workload workload = job.open_workload(); study_of(workload, {}, machine, job.resident).graph == key.graph) {
    const Knobs knobs = compile_leniently(workload.graph, winner.knobs, job.target_in(workload)).changed_knobs();
    return judge(executor.call({Order::Kind::kCompare, settings.backend, job, {knobs}}), settings.tolerance, result);
  }
  result.detail = "it is of another model than " + job.workload;
  if (settings.workload.empty())
    throw InputError("{} is no longer the model that study {} tuned; name that one after check", job.workload, id);
}

}  // namespace

std::string CheckResult::title() const {
  return fmt::format("{} at batch {}, context {} (study {})", study.origin.label, study.key.batch, study.key.context,
                     study.id);
}

const char* to_text(CheckResult::Outcome outcome) {
  return std::array{"skipped", "passed", "noisy", "slower", "broken", "wrong"}.at(static_cast<std::size_t>(outcome));
}

std::vector<CheckResult> check_winners(Executor& executor, const Machine& machine, Database& database,
                                       const CheckSettings& settings) {
  const std::string device = study_of({}, {}, machine).device;
  std::vector<StoredStudy> studies = database.studies();
  std::set<std::tuple<std::string, int, int, std::string>> checked;
  std::vector<CheckResult> results;
  std::ranges::reverse(studies);
  for (const StoredStudy& study : studies) {
    const Study& key = study.key;
    if (study.winner == 0) continue;
    CheckResult& result = *results.insert(results.begin(), {study});
    if (key.source != machine.source || key.device != device) {
      result.detail = fmt::format("it was {} on {}", to_text(key.source), key.device);
    } else if (!checked.emplace(key.graph, key.batch, key.context, key.routing).second) {
      result.detail = "a later study replaces it";
    } else {
      replay_winner(executor, machine, database.trial(study.winner), settings, result);
    }
  }
  if (std::ranges::all_of(results, [](const CheckResult& result) { return result.outcome == Outcome::kSkipped; })) {
    throw InputError("{}: has no winner that was {} on {}{}; run tune here first", database.path(),
                     to_text(machine.source), device, settings.workload.empty() ? "" : " for " + settings.workload);
  }
  return results;
}

}  // namespace megaloom
