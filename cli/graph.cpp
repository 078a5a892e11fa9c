#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/files.h"
#include "workloads/graph_file/graph_file.h"

namespace megaloom::cli {

void graph(const Options& options) {
  const Workload workload = select_workload(options);
  std::vector<std::string> inputs = workload.files;
  inputs.push_back(workload.argument);
  check_outputs({options.output}, inputs);
  write_file(options.output, graph_file_text(workload));
  if (options.json) print_json({{"nodes", workload.graph.nodes.size()}});
}

}  // namespace megaloom::cli
