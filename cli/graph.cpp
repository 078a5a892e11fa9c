#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/outputs.h"
#include "workloads/graph_file/graph_file.h"

namespace megaloom::cli {

void graph(const Options& options) {
  const Workload workload = select_workload(options);
  write_output(options.output, graph_file_text(workload));
  if (options.json) print_json({{"nodes", workload.graph.nodes.size()}});
}

}  // namespace megaloom::cli
