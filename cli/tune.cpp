#include <mutex>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"
#include "profiler/measure/replay.h"
#include "tuner/traffic.h"

namespace megaloom::cli {
namespace {

Json lengths_to_json(const std::vector<DraftTimes>& drafts) {
  Json shapes = Json::array();
  for (const DraftTimes& times : drafts) {
    shapes.push_back({{"batch", times.shape.batch},
                      {"context", times.shape.context},
                      {"assumed_acceptance", times.acceptance},
                      {"draft_tokens", times.best().drafts}});
    for (const RoundTimes& round : times.rounds) shapes.back()["rounds"].push_back(to_json(round));
  }
  return shapes;
}

void print_lengths(const DraftTimes& times, Source source) {
  fmt::print("\nRounds at batch {} and context {}, {} before the search, in microseconds:\n\n", times.shape.batch,
             times.shape.context, to_text(source));
  fmt::print("{:>6} {:>10} {:>10}  a token, at an assumed acceptance of {:g}\n", "drafts", "to draft", "to check",
             times.acceptance);
  for (const RoundTimes& round : times.rounds) {
    fmt::print("{:>6} {:>10.1f} {:>10.1f} {:>8.1f}{}\n", round.drafts, round.drafting_us, round.check_us,
               times.per_token_us(round), &round == &times.best() ? "  stored" : "");
  }
}

void print_tune(const TuneProgress& progress, const Options& options, const Workload& workload, const Machine& machine,
                bool interrupted) {
  const auto& [counts, best, drafts] = progress;
  if (options.json) {
    Json object = provenance(workload, machine);
    object["interrupted"] = interrupted;
    object["trials"] = {{"new", counts.added}, {"reused", counts.reused}, {"failed", counts.failed}};
    object["best"] = to_json(best, options, machine);
    for (std::size_t index = 0; index < best.size(); ++index) object["best"][index]["weight"] = best[index].weight;
    object["weighted_us"] = best.empty() ? Json() : Json(progress.weighted_us());
    if (workload.draft) object["draft_lengths"] = lengths_to_json(drafts);
    return print_json(object);
  }
  if (interrupted)
    fmt::print("\nInterrupted. {}\n",
               best.empty() ? "No trial has worked yet." : "The best so far, which was not timed again:");
  if (!best.empty()) print_results(best, options, workload, machine);
  if (best.size() > 1)
    fmt::print("\nThe weighted mean is {:.1f} us {}.\n", progress.weighted_us(), to_text(machine.source));
  for (const DraftTimes& times : drafts) print_lengths(times, machine.source);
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
  TrafficShapes shapes = shapes_of_traffic(traffic.requests, workload.without_draft(), options.pinned, buckets, card);
  for (std::size_t shape = 0; shape < shapes.targets.size(); ++shape) {
    notice(fmt::format("{:.1f}% of the predicted steps run at batch {}, context about {}", 100 * shapes.weights[shape],
                       shapes.targets[shape].batch, shapes.targets[shape].context));
  }
  if (shapes.prefill_share > 0)
    notice(fmt::format("{:.1f}% run on prefill kernels, which are not tuned", 100 * shapes.prefill_share));
  return shapes;
}

}  // namespace

void tune(const Options& options) {
  TuneSettings settings = options.tuning;
  settings.began = std::chrono::steady_clock::now();
  const Workload workload = select_workload(options);
  const std::optional<Traffic> traffic = read_traffic(options, workload);
  settings.backend = choose_backend(options);
  settings.pinned = options.pinned;
  settings.draft.request = options.draft;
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
  const TrafficShapes shapes =
      traffic ? weigh_traffic(*traffic, options, workload, machine, card_of(settings.backend, machine))
              : TrafficShapes{options.shapes().targets(workload, machine.chip()), settings.weights};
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
