#include <nlohmann/json.hpp>

#include "core/support/statistics.h"
#include "profiler/trace/export.h"
#include "tuner/reports/reports.h"

namespace megaloom {

std::string token_rate(const Study& study, const Trial& trial, double microseconds) {
  // A study does not store whether it has a cache, but only attention over one has this knob.
  if (!trial.knobs.contains("attention.splits") || microseconds <= 0) return "";
  return fmt::format(" ({:.0f} tokens/s)", 1e6 * study.batch / microseconds);
}

std::string trials_to_csv(const std::vector<StudyTrials>& studies) {
  using trace::csv_text;
  std::string text =
      "study,trial,workload,batch,context,routing,device,source,verdict,median_us,scaled_us,simulated_us,winner,"
      "changes,detail,host,created_at\n";
  for (const auto& [study, trials] : studies) {
    const std::string shape =
        fmt::format("{},{},{},{},{},{}", csv_text(study.origin.label), study.key.batch, study.key.context,
                    csv_text(study.key.routing_name()), csv_text(study.key.device), to_text(study.key.source));
    for (const Trial& trial : trials) {
      const std::string times =
          trial.is_ok() ? fmt::format("{:.3f},{:.3f}", median(trial.samples_us), trial.scaled_us) : ",";
      text += fmt::format("{},{},{},{},{},{},{:d},{},{},{},{}\n", study.id, trial.id, shape, to_text(trial.verdict),
                          times, trial.predicted_us > 0 ? fmt::format("{:.3f}", trial.predicted_us) : "",
                          trial.id == study.winner, csv_text(to_text(trial.changes)), csv_text(trial.detail),
                          csv_text(trial.host), csv_text(trial.created_at));
    }
  }
  return text;
}

std::string trials_to_t4(const StudyTrials& study) {
  using Json = nlohmann::ordered_json;
  constexpr std::array kInvalidity = {"correct", "compile", "correctness", "timeout", "runtime"};
  const Study& key = study.study.key;
  const bool is_measured = key.source == Source::kMeasured;
  const char* const objective = is_measured ? "time" : "predicted_time";
  Json results = Json::array();
  for (const Trial& trial : study.trials) {
    Json runtimes = Json::array();
    Json measurements = Json::array();
    for (const double sample : is_measured ? trial.samples_us : std::vector<double>()) runtimes.push_back(sample / 1e3);
    if (trial.is_ok())
      measurements.push_back({{"name", objective}, {"value", median(trial.samples_us) / 1e3}, {"unit", "ms"}});
    results.push_back({{"timestamp", trial.created_at},
                       {"configuration", trial.knobs},
                       {"times", {{"runtimes", runtimes}}},
                       {"invalidity", kInvalidity.at(static_cast<std::size_t>(trial.verdict))},
                       {"correctness", trial.is_ok() ? 1 : 0},
                       {"measurements", measurements},
                       {"objectives", {objective}}});
  }
  const Json metadata = {
      {"timeunit", "milliseconds"}, {"source", to_text(key.source)}, {"workload", study.study.origin.label},
      {"batch", key.batch},         {"context", key.context},        {"device", key.device}};
  return Json{{"schema_version", "1.0.0"}, {"metadata", metadata}, {"results", results}}.dump(
             1, ' ', false, Json::error_handler_t::replace) +
         "\n";
}

}  // namespace megaloom
