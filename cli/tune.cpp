
#include <mutex>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"

namespace megaloom::cli {
namespace {

void print_tune(const TuneProgress& progress, const Options& options, const Workload& workload, const Machine& machine,
                bool interrupted) {
  const auto& [counts, best] = progress;
  if (options.json) {
    Json object = provenance(workload, machine);
    object["interrupted"] = interrupted;
    object["trials"] = {{"new", counts.added}, {"reused", counts.reused}, {"failed", counts.failed}};
    object["best"] = to_json(best, options, machine);
    for (std::size_t index = 0; index < best.size(); ++index) object["best"][index]["weight"] = best[index].weight;
    object["weighted_us"] = best.empty() ? Json() : Json(progress.weighted_us());
    return print_json(object);
  }
  if (interrupted)
    fmt::print("\nInterrupted. {}\n",
               best.empty() ? "No trial has worked yet." : "The best so far, which was not timed again:");
  if (!best.empty()) print_results(best, options, workload, machine);
  if (best.size() > 1)
    fmt::print("\nThe weighted mean is {:.1f} us {}.\n", progress.weighted_us(), to_text(machine.source));
  fmt::print("\n{} new trials ({} failed) and {} reused, in {}\n", counts.added, counts.failed, counts.reused,
             one_line(options.database));
}

}  // namespace

void tune(const Options& options) {
  const Workload workload = select_workload(options);
  TuneSettings settings = options.tuning;
  settings.backend = choose_backend(options);
  settings.pinned = options.pinned;
  const std::unique_ptr<Executor> executor = select_executor(options);
  // What there is to say so far. An interrupt prints it from another thread.
  std::mutex mutex;
  TuneProgress progress;
  Machine described;
  const InterruptWatch watch([&] {
    mutex.lock();  // for good: the process is about to end
    executor->abandon();
    print_tune(progress, options, workload, described, true);
  });

  const Machine machine = executor->describe(settings.backend);
  megaloom::tune(*executor, machine, workload, options.shapes(), options.database, settings,
                 [&](const TuneProgress& now) {
                   const std::scoped_lock lock(mutex);
                   if (described.device.empty()) {
                     announce_source(options, described = machine);
                     announce_weights(workload);
                   }
                   progress = now;
                 });
  const std::scoped_lock lock(mutex);
  print_tune(progress, options, workload, machine, false);
}

void worker(const Options& options) {
  if (options.orders.empty()) return serve_orders();
  serve_shard(options.processes, options.orders);
}

}  // namespace megaloom::cli
