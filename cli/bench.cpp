#include "cli/report.h"
#include "cli/selection.h"
#include "core/compile.h"

namespace megaloom::cli {

void bench(const Options& options) {
  if (!options.requests.empty()) return bench_requests(options);
  const Workload workload = select_workload(options);
  const std::unique_ptr<Backend> backend = select_backend(options);
  const std::vector<Target> targets = select_targets(options, workload, backend->machine());
  announce_source(options, backend->machine());
  announce_weights(workload);

  std::vector<BenchResult> results;
  results.reserve(targets.size());
  for (const Target& target : targets) {
    const Plan plan = megaloom::compile(workload.graph, options.pinned, target);
    results.push_back(megaloom::bench(*backend, workload, plan));
  }
  if (!options.json) return print_results(results, options, workload, backend->machine());
  Json report = provenance(workload, backend->machine());
  report["results"] = to_json(results, options, backend->machine());
  print_json(report);
}

}  // namespace megaloom::cli
