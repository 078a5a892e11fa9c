#include <fmt/core.h>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/precision_text.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "profiler/measure/replay.h"
#include "profiler/measure/rounds.h"
#include "runtime/device/cuda_device.h"

namespace megaloom::cli {
namespace {

void bench_requests(const Options& options) {
  const Workload workload = select_workload(options);
  require_decoder(workload, "--requests");
  const std::vector<RecordedRequest> requests = read_requests(options.requests);
  if (options.batches.size() > 1) throw InputError("--requests takes one --batch: the sequences that may run at once");
  const EngineShape shape =
      shape_for(requests, workload, options.batches.empty() ? kMaxSequences : options.batches.front(), options.chunk,
                options.kv_tokens);
  runtime::CudaDevice device;
  if (!options.like.empty()) device.stand_in_for(arch_like(options.like));
  const std::vector<Plan> buckets = select_buckets(options, workload, device, shape.buckets(device.chip()));
  announce_weights(workload);
  const ReplayResult result = check_and_replay(device, workload, buckets, shape, requests, options.generation.sampling);

  const double throughput = static_cast<double>(result.output_tokens) / result.seconds;
  const Acceptance acceptance = {result.output_tokens, result.drafted_tokens, result.accepted_tokens};
  if (options.json) {
    const auto both = [](Percentiles times) { return Json{{"median", times.median_us}, {"p99", times.p99_us}}; };
    Json report = {{"workload", label_of(workload.name, workload.precision)},
                   {"source", "measured"},
                   {"device", device.name()},
                   {"requests", requests.size()},
                   {"prompt_tokens", result.prompt_tokens},
                   {"output_tokens", result.output_tokens},
                   {"seconds", result.seconds},
                   {"output_tokens_per_s", throughput},
                   {"first_token_us", both(result.first_token)},
                   {"per_token_us", both(result.per_token)},
                   {"launches", result.launches},
                   {"preemptions", result.preemptions}};
    if (workload.draft) report.update(acceptance.to_json());
    return print_json(report);
  }
  fmt::print("{}, measured on {}: {} requests, {} prompt and {} output tokens\n",
             one_line(label_of(workload.name, workload.precision)), device.name(), requests.size(),
             result.prompt_tokens, result.output_tokens);
  fmt::print("throughput   {:.0f} output tokens/s, over {:.2f} s with {} launches and {} preemptions\n", throughput,
             result.seconds, result.launches, result.preemptions);
  fmt::print("first token  {:.2f} ms median, {:.2f} ms p99\n", result.first_token.median_us / 1e3,
             result.first_token.p99_us / 1e3);
  fmt::print("per token    {:.3f} ms median, {:.3f} ms p99\n", result.per_token.median_us / 1e3,
             result.per_token.p99_us / 1e3);
  if (workload.draft) fmt::print("speculation  {}, on prompts of random tokens\n", acceptance.text());
}

void print_round(const RoundTimes& round, const BenchResult& plain, const Machine& machine) {
  fmt::print("\nAt batch {} and context {}, ", plain.batch, plain.context);
  if (round.drafts == 0) return fmt::print("no sequence gets drafts.\n");
  fmt::print(
      "a round of {} drafts is {} at {:.1f} us: {:.1f} to draft, and {:.1f} to check ({:.2f} plain steps).\nIt pays if "
      "it gives over {:.2f} "
      "tokens, which depends on the text: run and bench --requests count them.\n",
      round.drafts, to_text(machine.source), round.round_us(), round.drafting_us, round.check_us,
      round.check_us / plain.median_us, round.round_us() / plain.median_us);
}

}  // namespace

void bench(const Options& options) {
  if (!options.requests.empty()) return bench_requests(options);
  const Workload workload = select_workload(options);
  const std::unique_ptr<Backend> backend = choose_backend(options).open();
  std::vector<TimedPlans> shapes;
  for (const Target& target : options.shapes().targets(workload, backend->machine().chip()))
    shapes.push_back(select_plans(options, workload, backend->machine(), target));
  announce_source(options, backend->machine());
  announce_weights(workload);

  std::vector<BenchResult> results;
  std::vector<RoundTimes> rounds;
  for (const auto& [step, round] : shapes) {
    results.push_back(megaloom::bench(*backend, workload, step));
    if (workload.draft) rounds.push_back(round ? time_round(*backend, workload, *round) : RoundTimes());
  }

  if (!options.json) {
    print_results(results, options, workload, backend->machine());
    for (std::size_t index = 0; index < rounds.size(); ++index)
      print_round(rounds[index], results[index], backend->machine());
    return;
  }
  Json report = provenance(workload, backend->machine());
  report["results"] = to_json(results, options, backend->machine());
  for (std::size_t index = 0; index < rounds.size(); ++index)
    report["results"][index]["round"] = to_json(rounds[index]);
  print_json(report);
}

}  // namespace megaloom::cli
