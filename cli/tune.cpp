#include "tuner/tune.h"

#include <fmt/core.h>

#include "cli/report.h"
#include "cli/selection.h"

namespace megaloom::cli {

void tune(const Options& options) {
  const Workload workload = select_workload(options);
  const std::unique_ptr<Backend> backend = select_backend(options);
  const std::vector<Target> targets = select_targets(options, workload, *backend);
  Database database(options.database);
  announce_source(options, *backend);
  announce_weights(workload);

  const std::chrono::duration<double> share(options.budget_seconds / static_cast<double>(targets.size()));
  const TuneSettings settings = {options.pinned, share, std::max(options.trials / static_cast<int>(targets.size()), 1),
                                 options.seed};
  TrialCounts counts;
  std::vector<BenchResult> best;
  best.reserve(targets.size());
  for (const Target& target : targets)
    best.push_back(megaloom::tune(*backend, workload, target, database, settings, counts));

  if (!options.json) {
    print_results(best, options, workload, *backend);
    return fmt::print("\n{} new trials ({} failed) and {} reused, in {}\n", counts.added, counts.failed, counts.reused,
                      options.database);
  }
  Json report = provenance(workload, *backend);
  report["trials"] = {{"new", counts.added}, {"reused", counts.reused}, {"failed", counts.failed}};
  report["best"] = to_json(best, options, *backend);
  print_json(report);
}

}  // namespace megaloom::cli
