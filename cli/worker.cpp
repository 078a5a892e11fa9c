#include "tuner/trials/worker.h"

#include "cli/selection.h"

namespace megaloom::cli {

void worker(const Options& options) {
  if (options.orders.empty()) return serve_orders();
  serve_shard(executor_settings(options), options.orders);
}

}  // namespace megaloom::cli
