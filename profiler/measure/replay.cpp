#include "profiler/measure/replay.h"

#include <chrono>
#include <random>
#include <thread>

#include "core/support/statistics.h"

namespace megaloom {
namespace {

Percentiles summarize(std::vector<double> samples) {
  if (samples.empty()) return {};
  std::ranges::sort(samples);
  return {median(samples), samples[ceil_div(std::ssize(samples) * 99, 100) - 1]};
}

}  // namespace

ReplayResult replay(runtime::Server& server, const std::vector<RecordedRequest>& requests, int64_t vocabulary) {
  const std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  const auto now_us = [start] {
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  };
  struct Stream {
    double last_us;
    bool begun = false;
  };
  std::map<runtime::Server::RequestId, Stream> streams;
  std::vector<double> first_tokens;
  std::vector<double> gaps;
  ReplayResult result = {.launches = -server.launches()};
  const auto note = [&](const runtime::Server::Output& output) {
    require_token(output.token);
    Stream& stream = streams.at(output.request);
    const double now = now_us();
    (stream.begun ? gaps : first_tokens).push_back(now - stream.last_us);
    stream = {now, true};
    ++result.output_tokens;
  };

  std::minstd_rand random(1);
  for (auto next = requests.begin(); next != requests.end() || server.busy(); std::this_thread::yield()) {
    for (; next != requests.end() && next->arrival_seconds * 1e6 <= now_us(); ++next) {
      std::vector<int> prompt(next->prompt_tokens);
      for (int& token : prompt) token = static_cast<int>(random() % vocabulary);
      const auto id = server.submit(
          {.name = next->name, .prompt = std::move(prompt), .new_tokens = next->output_tokens, .ignores_stops = true});
      streams.emplace(id, Stream{next->arrival_seconds * 1e6});
      result.prompt_tokens += next->prompt_tokens;
    }
    server.poll(note);
  }
  result.seconds = now_us() / 1e6;
  result.first_token = summarize(first_tokens);
  result.per_token = summarize(gaps);
  result.launches += server.launches();
  return result;
}

}  // namespace megaloom
