#include "cli/report.h"
#include "cli/selection.h"
#include "core/compile.h"

namespace megaloom::cli {

void bench(const Options& options) {
  if (!options.requests.empty()) return bench_requests(options);
  const Workload workload = select_workload(options);
  const std::unique_ptr<Backend> backend = select_backend(options);
  const std::vector<Target> targets = select_targets(options, workload, *backend);
  announce_source(options, *backend);
  announce_weights(workload);

  std::vector<BenchResult> results;
  results.reserve(targets.size());
  for (const Target& target : targets) {
    const Plan plan = megaloom::compile(workload.graph, options.pinned, target);
    results.push_back(megaloom::bench(*backend, *backend->evaluator(workload, plan), workload, {plan}));
  }
  if (!options.json) return print_results(results, options, workload, *backend);
  Json report = provenance(workload, *backend);
  report["results"] = to_json(results, options, *backend);
  print_json(report);
}

}  // namespace megaloom::cli
