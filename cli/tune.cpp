#include <mutex>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"
#include "profiler/measure/replay.h"
#include "tuner/traffic.h"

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

/// What --requests names, and the engine that would serve it.
struct Traffic {
  std::vector<RecordedRequest> requests;
  EngineShape engine;
};

std::optional<Traffic> read_traffic(const Options& options, const Workload& workload) {
  if (options.requests.empty()) return std::nullopt;
  require_decoder(workload, "--requests");
  if (options.batches.size() > 1) throw InputError("--requests takes one --batch: the sequences that may run at once");
  std::vector<RecordedRequest> requests = read_requests(options.requests);
  const EngineShape engine = shape_for(
      requests, workload, options.batches.empty() ? kMaxSequences : options.batches.front(), options.chunk, 0);
  return Traffic{std::move(requests), engine};
}

TrafficShapes weigh_traffic(const Traffic& traffic, const Options& options, const Workload& workload,
                            const Machine& machine, const Calibration& card) {
  BucketShape buckets = traffic.engine.buckets(machine.chip());
  buckets.decode.routing = options.shapes().only_target(workload, machine.chip()).routing;
  TrafficShapes shapes = shapes_of_traffic(traffic.requests, workload, options.pinned, buckets, card);
  for (std::size_t shape = 0; shape < shapes.targets.size(); ++shape) {
    notice(fmt::format("{:.1f}% of the predicted steps run at batch {}, context about {}", 100 * shapes.weights[shape],
                       shapes.targets[shape].batch, shapes.targets[shape].context));
  }
  if (shapes.prefill_share > 0)
    notice(fmt::format("{:.1f}% run on prefill kernels, which are not tuned", 100 * shapes.prefill_share));
  return shapes;
}

/// A step that checks drafts takes the winner for a batch of as many tokens, and the weight of the one that it
/// replaces.
void add_checks(TrafficShapes& shapes, int drafts) {
  for (std::size_t index = 0, count = shapes.targets.size(); index < count; ++index) {
    Target check = shapes.targets[index];
    check.batch *= std::clamp(abi::kMostChecked / check.batch, 1, drafts + 1);
    if (std::ranges::count(shapes.targets, check) > 0) continue;
    if (shapes.weights.size() == shapes.targets.size()) shapes.weights.push_back(shapes.weights[index]);
    shapes.targets.push_back(check);
  }
}

}  // namespace

void tune(const Options& options) {
  TuneSettings settings = options.tuning;
  settings.began = std::chrono::steady_clock::now();
  const Workload drafted = select_workload(options);
  const Workload workload = drafted.without_draft();
  const std::optional<Traffic> traffic = read_traffic(options, workload);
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
  TrafficShapes shapes = traffic
                             ? weigh_traffic(*traffic, options, workload, machine, card_of(settings.backend, machine))
                             : TrafficShapes{options.shapes().targets(workload, machine.chip()), settings.weights};
  add_checks(shapes, most_drafts(drafted));
  settings.weights = shapes.weights;
  megaloom::tune(*executor, machine, workload, shapes.targets, options.database, settings,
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
