#include "cli/report.h"

#include <fmt/core.h>

#include "core/precision_text.h"
#include "core/support/log.h"
#include "core/support/text.h"
#include "core/version.h"
#include "profiler/simulator/calibration.h"

namespace megaloom::cli {
namespace {

std::string replay_command(const BenchResult& result, const Options& options, const Machine& machine) {
  std::string command = fmt::format("megaloom bench {} {} {}", shell_quoted(options.workload),
                                    result.sequences < result.batch ? "--prompt" : "--batch", result.batch);
  if (!options.contexts.empty() || !options.requests.empty()) command += fmt::format(" --context {}", result.context);
  if (!options.routing.empty()) command += " --routing " + shell_quoted(options.routing);
  if (options.layers != 0) command += fmt::format(" --layers {}", options.layers);
  for (const std::string& word : flags_of(options.precision)) command += " " + word;
  const std::string card = nearest_card(machine.device, machine.arch.capability).flag;
  command += machine.source == Source::kMeasured
                 ? " --device cuda"
                 : " --target " + shell_quoted(options.target.empty() ? card : options.target);
  if (!options.like.empty()) command += " --like " + shell_quoted(options.like);
  if (machine.source == Source::kPredicted && options.link != Link())
    command += fmt::format(" --link {},{}", options.link.bytes_per_ns, options.link.latency / 1e3);
  for (const auto& [name, value] : result.changed_knobs) command += fmt::format(" --set {}={}", name, value);
  return command;
}

}  // namespace

Json Acceptance::to_json() const {
  return {{"tokens_per_step", tokens_per_step()}, {"drafted_tokens", drafted}, {"accepted_tokens", accepted}};
}

std::string Acceptance::text() const {
  return fmt::format("{:.2f} tokens a step: {} of {} drafts were accepted", tokens_per_step(), accepted, drafted);
}

void print_json(const Json& object) { fmt::print("{}\n", object.dump(2, ' ', false, Json::error_handler_t::replace)); }

void announce_source(const Options& options, const Machine& machine) {
  if (machine.source == Source::kMeasured || !options.target.empty() || !options.recording.empty()) return;
  notice(fmt::format("no GPU found; times are predicted for an {}, not measured", machine.device));
}

Json provenance(const Workload& workload, const Machine& machine) {
  return {{"workload", label_of(workload.name, workload.precision)},
          {"source", to_text(machine.source)},
          {"device", machine.device},
          {"read_tb_per_s", machine.bytes_per_us / 1e6},
          {"method", machine.method},
          {"toolchain", machine.toolchain},
          {"version", version()}};
}

Json to_json(const std::vector<BenchResult>& results, const Options& options, const Machine& machine) {
  Json rows = Json::array();
  for (const BenchResult& result : results) {
    rows.push_back({{"batch", result.batch},
                    {"context", result.context},
                    {"sequences", result.sequences},
                    {"source", to_text(machine.source)},
                    {"floor_us", result.floor_us},
                    {"median_us", result.median_us},
                    {"noisy", result.noisy},
                    {"baselines", result.baselines},
                    {"knobs", result.knobs},
                    {"replay", replay_command(result, options, machine)}});
    if (!result.routing.empty())
      rows.back().update({{"routing", result.routing}, {"experts_touched", result.experts_touched}});
  }
  return rows;
}

Json to_json(const RoundTimes& round) {
  return {{"drafts", round.drafts},
          {"drafting_us", round.drafting_us},
          {"check_us", round.check_us},
          {"round_us", round.round_us()}};
}

std::string context_cell(const Graph& graph, int context) { return graph.has_cache() ? std::to_string(context) : "-"; }

void print_results(const std::vector<BenchResult>& results, const Options& options, const Workload& workload,
                   const Machine& machine) {
  fmt::print("{} on {} ({:.2f} TB/s), Megaloom {}, {}\n", one_line(label_of(workload.name, workload.precision)),
             machine.device, machine.bytes_per_us / 1e6, version(), machine.toolchain);
  fmt::print("Median microseconds per step, {} with {}. In brackets, a baseline's time over ours.\n\n",
             to_text(machine.source), machine.method);
  if (const auto devices = options.pinned.find("devices"); devices != options.pinned.end())
    fmt::print("The ranks are on GPUs {}.\n\n", devices->second);
  if (!results.front().routing.empty()) {
    fmt::print("Experts are pinned to {} routing, which touches {} of them over all layers.\n\n",
               results.front().routing,
               join(results, ", ", [](const BenchResult& result) { return std::to_string(result.experts_touched); }));
  }
  fmt::print("{:>5} {:>8} {:>9} {:>9} {:>10} {:>9}", options.prompt > 0 ? "chunk" : "batch", "context", "read", "floor",
             to_text(machine.source), "of floor");
  const bool has_cache = workload.graph.has_cache();
  if (has_cache) fmt::print(" {:>9}", "tokens/s");
  std::map<std::string, double> columns;
  for (const BenchResult& result : results) columns.insert(result.baselines.begin(), result.baselines.end());
  for (const auto& [name, time] : columns) fmt::print(" {:>17}", name);
  for (const BenchResult& result : results) {
    fmt::print("\n{:>5} {:>8} {:>9} {:>9.1f} {:>10.1f} {:>8.0f}%", result.batch,
               context_cell(workload.graph, result.context), human_bytes(result.floor_bytes), result.floor_us,
               result.median_us, 100 * result.floor_us / result.median_us);
    if (has_cache) fmt::print(" {:>9.0f}", 1e6 * result.batch / result.median_us);
    for (const auto& column : columns) {
      const auto time = result.baselines.find(column.first);
      fmt::print(" {:>17}", time == result.baselines.end()
                                ? "-"
                                : fmt::format("{:.1f} ({:.2f}x)", time->second, time->second / result.median_us));
    }
    if (result.noisy) fmt::print("  noisy: is the GPU in use?");
  }
  fmt::print("\n\n");
  for (const BenchResult& result : results) fmt::print("{}\n", replay_command(result, options, machine));
}

}  // namespace megaloom::cli
