#include <fmt/core.h>

#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "profiler/measure/replay.h"
#include "runtime/device/cuda_device.h"
#include "validate/checker.h"

namespace megaloom::cli {
namespace {

EngineShape shape_for(const std::vector<RecordedRequest>& requests, const Options& options, const Workload& workload) {
  if (options.batches.size() > 1) throw InputError("--requests takes one --batch: the sequences that may run at once");
  const int batch = options.batches.empty() ? kMaxSequences : options.batches.front();
  if (batch > kMaxSequences) throw InputError("a batch of {} is not supported; choose 1 to {}", batch, kMaxSequences);
  const RecordedRequest& longest = *std::ranges::max_element(requests, {}, &RecordedRequest::positions);
  const int64_t room =
      std::min<int64_t>(workload.config.rope.context, options.kv_tokens > 0 ? options.kv_tokens : INT32_MAX);
  if (longest.positions() > room) {
    throw InputError("{}: can never fit: it needs {} positions, and the model's context and --kv-tokens allow {}",
                     longest.name, longest.positions(), room);
  }
  const int sequences = static_cast<int>(std::min<int64_t>(batch, std::ssize(requests)));
  return {{sequences, longest.positions(), options.kv_tokens}, std::max(options.chunk, 2)};
}

}  // namespace

void bench_requests(const Options& options) {
  if (options.pinned.contains("devices")) throw InputError("--requests needs the serving loop, which ranks lack");
  const Workload workload = select_workload(options);
  require_decoder(workload, "--requests");
  const std::vector<RecordedRequest> requests = read_requests(options.requests);
  EngineShape shape = shape_for(requests, options, workload);
  runtime::CudaDevice device;
  const std::vector<Plan> buckets = select_buckets(options, workload, device, shape.buckets(device.workers()));
  if (buckets.front().mode == LaunchMode::kGraph) throw InputError("launch=graph has no serving loop");
  fit_cache(shape.cache, buckets, device);
  announce_weights(workload);
  check_buckets(device, build_for_gpu, workload, buckets);
  Engine engine(device, build_for_gpu, workload, buckets, shape.cache);
  const ReplayResult result = replay(engine.server(), requests, workload.config.vocabulary);

  const double throughput = static_cast<double>(result.output_tokens) / result.seconds;
  if (options.json) {
    const auto both = [](Percentiles times) { return Json{{"median", times.median_us}, {"p99", times.p99_us}}; };
    return print_json({{"workload", workload.name},
                       {"source", "measured"},
                       {"device", device.name()},
                       {"requests", requests.size()},
                       {"prompt_tokens", result.prompt_tokens},
                       {"output_tokens", result.output_tokens},
                       {"seconds", result.seconds},
                       {"output_tokens_per_s", throughput},
                       {"first_token_us", both(result.first_token)},
                       {"per_token_us", both(result.per_token)},
                       {"launches", result.launches}});
  }
  fmt::print("{}, measured on {}: {} requests, {} prompt and {} output tokens\n", one_line(workload.name),
             device.name(), requests.size(), result.prompt_tokens, result.output_tokens);
  fmt::print("throughput   {:.0f} output tokens/s, over {:.2f} s and {} launches\n", throughput, result.seconds,
             result.launches);
  fmt::print("first token  {:.2f} ms median, {:.2f} ms p99\n", result.first_token.median_us / 1e3,
             result.first_token.p99_us / 1e3);
  fmt::print("per token    {:.3f} ms median, {:.3f} ms p99\n", result.per_token.median_us / 1e3,
             result.per_token.p99_us / 1e3);
}

}  // namespace megaloom::cli
