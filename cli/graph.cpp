#include "cli/report.h"
#include "cli/selection.h"
#include "core/precision_text.h"
#include "core/support/error.h"
#include "core/support/outputs.h"
#include "workloads/graph_file/graph_file.h"

namespace megaloom::cli {

void graph(const Options& options) {
  if (const std::vector<std::string> flags = flags_of(options.precision); !flags.empty())
    throw InputError("a graph file holds no formats; drop {}", join(flags, " "));
  const Workload workload = select_workload(options);
  if (workload.has_random_weights && workload.graph.fewest_bits() < 16)
    throw InputError("{} is quantized and has no weights, and a graph file holds no formats", workload.name);
  write_output(options.output, graph_file_text(workload));
  if (options.json) print_json({{"nodes", workload.graph.nodes.size()}});
}

}  // namespace megaloom::cli
