#include "cli/report.h"

#include <fmt/core.h>

#include "core/support/log.h"
#include "core/support/text.h"
#include "core/version.h"

namespace megaloom::cli {
namespace {

std::string replay_command(const BenchResult& result, const Options& options, const Backend& backend) {
  std::string command =
      fmt::format("megaloom bench {} {} {} --context {}", shell_quoted(options.workload),
                  result.sequences < result.batch ? "--prompt" : "--batch", result.batch, result.context);
  if (options.layers != 0) command += fmt::format(" --layers {}", options.layers);
  command += backend.source() == Source::kMeasured ? " --device cuda" : " --target " + lower_case(backend.device());
  for (const auto& [name, value] : result.changed_knobs) command += fmt::format(" --set {}={}", name, value);
  return command;
}

}  // namespace

void print_json(const Json& object) { fmt::print("{}\n", object.dump(2, ' ', false, Json::error_handler_t::replace)); }

void announce_source(const Options& options, const Backend& backend) {
  if (backend.source() == Source::kMeasured || !options.target.empty()) return;
  notice(fmt::format("no GPU found; times are predicted for an {}, not measured", backend.device()));
}

Json provenance(const Workload& workload, Backend& backend) {
  return {{"workload", workload.name},  {"source", to_text(backend.source())},
          {"device", backend.device()}, {"read_tb_per_s", backend.bytes_per_us() / 1e6},
          {"method", backend.method()}, {"toolchain", backend.toolchain()},
          {"version", version()}};
}

Json to_json(const std::vector<BenchResult>& results, const Options& options, const Backend& backend) {
  Json rows = Json::array();
  for (const BenchResult& result : results) {
    rows.push_back({{"batch", result.batch},
                    {"context", result.context},
                    {"sequences", result.sequences},
                    {"source", to_text(backend.source())},
                    {"floor_us", result.floor_us},
                    {"median_us", result.median_us},
                    {"baselines", result.baselines},
                    {"knobs", result.knobs},
                    {"replay", replay_command(result, options, backend)}});
  }
  return rows;
}

void print_results(const std::vector<BenchResult>& results, const Options& options, const Workload& workload,
                   Backend& backend) {
  fmt::print("{} on {} ({:.2f} TB/s), Megaloom {}, {}\n", one_line(workload.name), backend.device(),
             backend.bytes_per_us() / 1e6, version(), backend.toolchain());
  fmt::print("Median microseconds per step, {} with {}. In brackets, a baseline's time over ours.\n\n",
             to_text(backend.source()), backend.method());
  fmt::print("{:>5} {:>8} {:>9} {:>9} {:>10} {:>9}", options.prompt > 0 ? "chunk" : "batch", "context", "read", "floor",
             to_text(backend.source()), "of floor");
  for (const auto& [name, time] : results.front().baselines) fmt::print(" {:>17}", name);
  for (const BenchResult& result : results) {
    fmt::print("\n{:>5} {:>8} {:>9} {:>9.1f} {:>10.1f} {:>8.0f}%", result.batch, result.context,
               human_bytes(result.floor_bytes), result.floor_us, result.median_us,
               100 * result.floor_us / result.median_us);
    for (const auto& [name, time] : result.baselines) fmt::print(" {:>9.1f} ({:.2f}x)", time, time / result.median_us);
  }
  fmt::print("\n\n");
  for (const BenchResult& result : results) fmt::print("{}\n", replay_command(result, options, backend));
}

}  // namespace megaloom::cli
