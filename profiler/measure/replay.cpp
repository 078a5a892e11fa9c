#include "profiler/measure/replay.h"

#include <chrono>
#include <random>
#include <thread>

#include "core/support/error.h"
#include "core/support/statistics.h"
#include "runtime/engine/generate.h"
#include "validate/checker.h"
#include "validate/session.h"

namespace megaloom {
namespace {

Percentiles summarize(std::vector<double> samples) {
  if (samples.empty()) return {};
  std::ranges::sort(samples);
  return {median(samples), samples[ceil_div(std::ssize(samples) * 99, 100) - 1]};
}

}  // namespace

ReplayResult replay(runtime::Engine& engine, const std::vector<RecordedRequest>& requests, int64_t vocabulary,
                    const Sampling& sampling) {
  const std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  const auto now_us = [start] {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  };
  struct Stream {
    double last_us;
    bool begun = false;
  };
  std::map<runtime::RequestId, Stream> streams;
  std::vector<double> first_tokens;
  std::vector<double> gaps;
  const runtime::Statistics before = engine.statistics();
  ReplayResult result;
  const auto note = [&](const runtime::Event& event) {
    runtime::require_token(event.token);
    Stream& stream = streams.at(event.request);
    const double now = now_us();
    (stream.begun ? gaps : first_tokens).push_back(now - stream.last_us);
    stream = {now, true};
    ++result.output_tokens;
  };

  std::minstd_rand random(1);
  for (auto next = requests.begin(); next != requests.end() || engine.is_busy(); std::this_thread::yield()) {
    for (; next != requests.end() && next->arrival_seconds * 1e6 <= now_us(); ++next) {
      std::vector<int> prompt(next->prompt_tokens);
      for (int& token : prompt) token = static_cast<int>(random() % vocabulary);
      abi::Sampling own = to_abi(sampling, 0);
      own.seed += streams.size();
      const auto id = engine.submit({.name = next->name,
                                     .prompt = std::move(prompt),
                                     .new_tokens = next->output_tokens,
                                     .ignores_eos = true,
                                     .sampling = own});
      streams.emplace(id, Stream{next->arrival_seconds * 1e6});
      result.prompt_tokens += next->prompt_tokens;
    }
    std::ranges::for_each(engine.poll(), note);
  }
  result.seconds = now_us() / 1e6;
  result.first_token = summarize(first_tokens);
  result.per_token = summarize(gaps);
  result.launches = engine.statistics().launches - before.launches;
  result.preemptions = engine.statistics().preemptions - before.preemptions;
  result.drafted_tokens = engine.statistics().drafted_tokens - before.drafted_tokens;
  result.accepted_tokens = engine.statistics().accepted_tokens - before.accepted_tokens;
  return result;
}

EngineShape shape_for(const std::vector<RecordedRequest>& requests, const Workload& workload, int batch, int chunk,
                      int kv_tokens) {
  if (batch > kMaxSequences) throw InputError("a batch of {} is not supported; choose 1 to {}", batch, kMaxSequences);
  const RecordedRequest& longest = *std::ranges::max_element(requests, {}, &RecordedRequest::positions);
  const int64_t room = std::min<int64_t>(workload.config.rope.context, kv_tokens > 0 ? kv_tokens : INT32_MAX);
  if (longest.positions() > room) {
    throw InputError("{}: can never fit: it needs {} positions, and the model's context and --kv-tokens allow {}",
                     longest.name, longest.positions(), room);
  }
  const int sequences = static_cast<int>(std::min<int64_t>(batch, std::ssize(requests)));
  return {{sequences, longest.positions(), kv_tokens}, std::max(chunk, 2)};
}

ReplayResult check_and_replay(runtime::Device& device, const Workload& workload, const std::vector<Plan>& buckets,
                              const EngineShape& shape, const std::vector<RecordedRequest>& requests,
                              const Sampling& sampling) {
  check_buckets(device, build_for_gpu, workload, buckets);
  Workload timed = workload;
  timed.config.generation_refusal.clear();  // nobody reads these tokens
  ServedModel served(device, build_for_gpu, timed, buckets, shape.cache);
  replay(served.engine(), {{"the warm-up", 1, 1}}, workload.config.vocabulary);  // which allocates the loop's memory
  return replay(served.engine(), requests, workload.config.vocabulary, sampling);
}

}  // namespace megaloom
