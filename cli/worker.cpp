#include "cli/commands.h"

namespace megaloom::cli {

void worker(const Options& options) {
  if (options.orders.empty()) return serve_orders();
  serve_shard(options.processes, options.orders);
}

}  // namespace megaloom::cli
