#include "tuner/regressions.h"

#include <array>
#include <set>

#include "core/compile.h"
#include "core/support/error.h"
#include "core/support/outputs.h"
#include "core/support/statistics.h"
#include "db/studies/winners.h"
#include "profiler/measure/bench.h"

namespace megaloom {
namespace {

using Outcome = CheckResult::Outcome;

void judge(const Answer& answer, double tolerance, CheckResult& result) {
  if (!answer.is_ok(0)) {
    const Timing timing =
        answer.timings.empty() ? Timing{Verdict::kFault, "its trial process was lost"} : answer.timings[0];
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

/// None if the workload is sound but cannot take the job's precision, as a quantized checkpoint cannot.
std::optional<Workload> open_if_it_fits(const Job& job) {
  try {
    return job.open_workload();
  } catch (const InputError&) {
    if (job.precision == Precision()) throw;
    open_workload(job.workload);
    return std::nullopt;
  }
}

/// None if the study is not of the workload that now lies there.
std::optional<Order> order_for(const StoredStudy& study, const Knobs& winner, const Chip& chip,
                               const CheckSettings& settings) {
  Job job = Job::of(study.key, study.origin, chip, winner);
  if (!settings.workload.empty()) job.workload = settings.workload;
  const std::optional<Workload> opened = open_if_it_fits(job);
  if (!opened) return std::nullopt;
  const Workload& workload = *opened;
  check_outputs(settings.outputs, workload.files);
  check_outputs(settings.outputs, {job.workload});
  if (graph_key(workload, job.resident) != study.key.graph) return std::nullopt;
  BackendChoice backend = settings.backend;
  backend.link = link_named_in(study.key.toolchain);
  return Order{Order::Kind::kCompare,
               backend,
               job,
               {compile_leniently(workload.graph, winner, job.target_in(workload)).changed_knobs()}};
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
  std::map<StudyId, CheckResult> results;
  std::map<StudyId, Order> orders;
  std::vector<StoredStudy> outdated;
  std::set<StudyShape> seen;
  for (const StoredStudy& study : won_studies(database)) {
    std::string& detail = (results[study.id] = {study}).detail;
    if (study.key.source != machine.source || study.key.device != device) {
      detail = fmt::format("it was {} on {}", to_text(study.key.source), study.key.device);
    } else if (!seen.insert(shape_of(study.key)).second) {
      detail = "a later study replaces it";
    } else if (auto order = order_for(study, database.trial(study.winner).knobs, machine.chip(), settings)) {
      orders[study.id] = std::move(*order);
    } else if (!settings.workload.empty()) {
      detail = "it is of another model than " + settings.workload;
    } else {
      detail = "its workload has been edited and tuned again";
      outdated.push_back(study);
    }
  }
  for (const StoredStudy& study : outdated) {
    const std::string& name = study.origin.argument;
    if (std::ranges::any_of(orders, [&](const auto& one) { return is_same_file(one.second.job.workload, name); }))
      continue;
    throw InputError("{} is no longer the model that study {} tuned; tune it again, or name that model after check",
                     name, study.id);
  }
  if (orders.empty()) {
    throw InputError("{}: has no winner that was {} on {}{}; run tune here first", database.path(),
                     to_text(machine.source), device, settings.workload.empty() ? "" : " for " + settings.workload);
  }
  for (const auto& [id, order] : orders) judge(executor.call(order), settings.tolerance, results[id]);
  std::vector<CheckResult> all;
  all.reserve(results.size());
  for (auto& [id, result] : results) all.push_back(std::move(result));
  return all;
}

}  // namespace megaloom
