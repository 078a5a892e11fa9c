#pragma once

#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "profiler/measure/advice.h"
#include "profiler/measure/bench.h"
#include "profiler/trace/trace.h"

namespace megaloom::cli {

using Json = nlohmann::ordered_json;

/// How speculative decoding went.
struct Acceptance {
  int64_t new_tokens = 0;
  int64_t drafted = 0;
  int64_t accepted = 0;

  /// Of a sequence, over the model's steps that gave it any.
  [[nodiscard]] double tokens_per_step() const {
    return static_cast<double>(new_tokens) / static_cast<double>(new_tokens - accepted);
  }
  [[nodiscard]] Json to_json() const;
  [[nodiscard]] std::string text() const;
};

void print_json(const Json& object);

/// Warns that no GPU was found, if the user did not ask for predictions.
void announce_source(const Options& options, const Machine& machine);

/// Where a set of times comes from.
Json provenance(const Workload& workload, const Machine& machine);
Json to_json(const std::vector<BenchResult>& results, const Options& options, const Machine& machine);
Json to_json(const RoundTimes& round);

/// A dash for a program, which has no context.
std::string context_cell(const Graph& graph, int context);

/// A table of times, and under it the command that repeats each row.
void print_results(const std::vector<BenchResult>& results, const Options& options, const Workload& workload,
                   const Machine& machine);

/// A trace, and what the simulator adds to it.
struct Profile {
  /// The trace whose costs a prediction started from.
  struct Start {
    Source source;
    double span_us;
    double predicted_us;  ///< for its own plan
  };

  trace::Trace trace;
  std::optional<Start> start;
  std::optional<std::vector<Advice>> advice;  ///< none if it was not sought, or cannot be had
};

void print_profile(const Profile& profile);
Json profile_to_json(const Profile& profile);

void print_difference(const trace::Trace& before, const trace::Trace& after);
Json difference_to_json(const trace::Trace& before, const trace::Trace& after);

}  // namespace megaloom::cli
