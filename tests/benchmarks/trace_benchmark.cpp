// Loads and analyses traces of one and of ten million spans, and holds them to their limits of time and memory.

#include <fmt/core.h>
#include <sys/resource.h>

#include <chrono>
#include <random>
#include <sstream>

#include "core/compile.h"
#include "core/support/files.h"
#include "core/support/process.h"
#include "profiler/measure/profile.h"
#include "profiler/trace/analysis.h"
#include "profiler/trace/file.h"

namespace {

using namespace megaloom;

struct Cost {
  double spans = 0;
  double seconds = 0;
  double bytes = 0;
};

/// Steps of Qwen3-8B. Every span gets noise, or the repeats would compress as no measured trace does.
void write_trace(const std::string& path, std::int64_t spans) {
  const Workload workload = open_workload("qwen3-8b");
  const Plan plan = compile(workload.graph, {}, {.context = 1024});
  const auto steps = static_cast<int>(ceil_div(spans, std::ssize(plan.tasks)));
  trace::Trace trace = profile(*open_simulator("h100"), workload, plan, steps);
  std::minstd_rand random(1);
  const auto noise = [&random] { return static_cast<std::int32_t>(random() % 128); };
  for (trace::Span& span : trace.spans) {
    // It only shrinks, and its moments keep their order, however short it is.
    const std::int32_t delay = std::min(noise(), span.signalled / 4);
    span.picked_up += delay;
    span.signalled -= delay + std::min(noise(), span.signalled / 4);
    span.finished = span.signalled - std::min(noise() / 2, span.signalled / 4);
    span.weights_ready = std::min(span.weights_ready + 128 + noise(), span.finished);
    span.inputs_ready = std::min(span.inputs_ready + noise(), span.weights_ready);
    span.weight_wait = std::min(span.weight_wait, span.weights_ready - span.inputs_ready);
    span.load_start -= noise();
    span.load_end += noise();
  }
  trace::save(trace, path);
}

void read_trace(const std::string& path) {
  const auto start = std::chrono::steady_clock::now();
  const trace::Trace trace = trace::load(path);
  trace::analyze(trace);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  fmt::print("{} {} {}\n", trace.spans.size(), elapsed.count(), usage.ru_maxrss * 1024);
}

/// Each half runs in a process of its own, so that the peak memory is the reader's alone.
Cost measure(const std::string& program, const char* spans) {
  const TemporaryFolder folder;
  const Finished writer = run_process({program, folder / "trace", spans}).value_or(Finished{});
  const Finished reader = run_process({program, folder / "trace"}).value_or(Finished{});
  Cost cost;
  std::istringstream(reader.output) >> cost.spans >> cost.seconds >> cost.bytes;
  fmt::print("{:.0f} spans: {:.2f} s, {:.0f} MB\n{}", cost.spans, cost.seconds, cost.bytes / 1e6,
             writer.errors + reader.errors);
  return cost;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc == 3) write_trace(argv[1], std::stoll(argv[2]));
  if (argc == 2) read_trace(argv[1]);
  if (argc > 1) return 0;
  const Cost small = measure(argv[0], "1000000");
  const Cost large = measure(argv[0], "10000000");
  const bool within_limits = large.spans >= 1e7 && large.seconds < 5 && large.bytes < 1e9;
  const bool linear = large.seconds < 20 * small.seconds && large.bytes < 11 * small.bytes;
  return within_limits && linear ? 0 : 1;
}
