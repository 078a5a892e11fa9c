#include "cli/report.h"
#include "cli/selection.h"

namespace megaloom::cli {

void bench(const Options& options) {
  if (!options.requests.empty()) return bench_requests(options);
  const Workload workload = select_workload(options);
  const std::unique_ptr<Backend> backend = choose_backend(options).open();
  std::vector<Plan> plans;
  for (const Target& target : options.shapes().targets(workload, backend->machine().workers))
    plans.push_back(select_plan(options, workload, backend->machine(), target));
  announce_source(options, backend->machine());
  announce_weights(workload);

  std::vector<BenchResult> results;
  results.reserve(plans.size());
  for (const Plan& plan : plans) results.push_back(megaloom::bench(*backend, workload, plan));
  if (!options.json) return print_results(results, options, workload, backend->machine());
  Json report = provenance(workload, backend->machine());
  report["results"] = to_json(results, options, backend->machine());
  print_json(report);
}

}  // namespace megaloom::cli
