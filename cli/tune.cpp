#include "tuner/tune.h"

#include <numeric>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/files.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"

namespace megaloom::cli {
namespace {

/// What there is to say so far. An interrupt prints it from another thread.
struct TuneReport {
  std::mutex mutex;
  Machine machine;
  TrialCounts counts;
  std::vector<BenchResult> best;
};

void print_tune(const TuneReport& report, const Options& options, const Workload& workload, bool interrupted) {
  const auto& [mutex, machine, counts, best] = report;
  double weights = 0;
  double weighted_us = 0;
  for (const BenchResult& result : best) weights += result.weight;
  for (const BenchResult& result : best) weighted_us += result.median_us * result.weight / weights;
  if (options.json) {
    Json object = provenance(workload, machine);
    object["interrupted"] = interrupted;
    object["trials"] = {{"new", counts.added}, {"reused", counts.reused}, {"failed", counts.failed}};
    object["best"] = to_json(best, options, machine);
    for (std::size_t index = 0; index < best.size(); ++index) object["best"][index]["weight"] = best[index].weight;
    object["weighted_us"] = best.empty() ? Json() : Json(weighted_us);
    return print_json(object);
  }
  if (interrupted)
    fmt::print("\nInterrupted. {}\n",
               best.empty() ? "No trial has worked yet." : "The best so far, which was not timed again:");
  if (!best.empty()) print_results(best, options, workload, machine);
  if (best.size() > 1) fmt::print("\nThe weighted mean is {:.1f} us {}.\n", weighted_us, to_text(machine.source));
  fmt::print("\n{} new trials ({} failed) and {} reused, in {}\n", counts.added, counts.failed, counts.reused,
             one_line(options.database));
}

std::vector<TuneSettings> share_out(const Options& options, const Workload& workload, const Machine& machine,
                                    std::size_t shapes) {
  const std::vector<double> weights = options.weights.empty() ? std::vector(shapes, 1.0) : options.weights;
  if (weights.size() != shapes) throw InputError("--weights has {} numbers for {} shapes", weights.size(), shapes);
  const std::map<std::string, Strategy> strategies = {
      {"guided", Strategy::kGuided}, {"random", Strategy::kRandom}, {"exhaustive", Strategy::kExhaustive}};
  std::vector<TuneSettings> all;
  for (const double weight : weights) {
    const double share = weight / std::reduce(weights.begin(), weights.end());
    all.push_back(
        {{workload.name, options.workload, options.layers, weight, machine.bytes_per_us},
         choose_backend(options),
         options.pinned,
         options.varied,
         strategies.at(options.search),
         std::chrono::duration<double>(options.budget_seconds * share),
         options.trials > 0 ? std::max<int64_t>(static_cast<int64_t>(options.trials * share + 1e-6), 1) : INT64_MAX,
         options.seed});
  }
  return all;
}

}  // namespace

void tune(const Options& options) {
  const Workload workload = select_workload(options);
  check_outputs({options.database}, {options.recording});
  const std::unique_ptr<Executor> executor = select_executor(options);
  TuneReport report;
  const InterruptWatch watch([&] {
    report.mutex.lock();  // for good: the process is about to end
    executor->abandon();
    print_tune(report, options, workload, true);
  });

  const Machine machine = describe(*executor, choose_backend(options));
  const std::vector<Target> targets = select_targets(options, workload, machine);
  const std::vector<TuneSettings> settings = share_out(options, workload, machine, targets.size());
  Database database(options.database);
  announce_source(options, machine);
  announce_weights(workload);

  for (std::size_t shape = 0; shape < targets.size(); ++shape) {
    const TrialCounts before = report.counts;
    TrialCounts own;
    const TuneObserver note = [&](const TrialCounts& counts, const std::optional<BenchResult>& best) {
      const std::scoped_lock lock(report.mutex);
      own = counts;
      report.machine = machine;
      report.counts = {before.added + counts.added, before.reused + counts.reused, before.failed + counts.failed};
      report.best.resize(shape);
      if (best) report.best.emplace_back(*best).weight = settings[shape].origin.weight;
    };
    const BenchResult winner =
        megaloom::tune(*executor, machine, workload, targets[shape], database, settings[shape], note);
    note(own, winner);
  }
  const std::scoped_lock lock(report.mutex);
  print_tune(report, options, workload, false);
}

}  // namespace megaloom::cli
