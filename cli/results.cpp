#include <deque>

#include "cli/report.h"
#include "core/support/log.h"
#include "core/support/outputs.h"
#include "core/support/statistics.h"
#include "core/support/text.h"
#include "tuner/reports/reports.h"

namespace megaloom::cli {
namespace {

Json trial_to_json(const StoredStudy& study, const Trial& trial) {
  const auto if_known = [](double time) { return time > 0 ? Json(time) : Json(); };
  return {{"id", trial.id},
          {"study", study.id},
          {"workload", study.origin.label},
          {"quantize", study.origin.precision.quantize.empty() ? Json() : Json(study.origin.precision.quantize)},
          {"kv_cache", study.origin.precision.kv_cache},
          {"batch", study.key.batch},
          {"context", study.key.context},
          {"device", study.key.device},
          {"toolchain", study.key.toolchain},
          {"version", study.key.generator},
          {"source", to_text(study.key.source)},
          {"verdict", to_text(trial.verdict)},
          {"detail", trial.detail},
          {"median_us", if_known(trial.is_ok() ? median(trial.samples_us) : 0)},
          {"scaled_us", if_known(trial.scaled_us)},
          {"winner", trial.id == study.winner},
          {"changes", trial.changes},
          {"knobs", trial.knobs}};
}

std::string time_of(const StoredStudy& study, const Trial& trial) {
  return trial.is_ok() ? fmt::format("{:.1f} us {}{}", trial.scaled_us, to_text(study.key.source),
                                     token_rate(study.key, trial, trial.scaled_us))
                       : to_text(trial.verdict);
}

void compare_trials(Database& database, const Options& options) {
  if (options.compared.size() != 2) throw InputError("--compare takes two trials, as in 3,17");
  const Trial first = database.trial(options.compared[0]);
  const Trial second = database.trial(options.compared[1]);
  const StoredStudy first_study = database.study(first.study);
  const StoredStudy second_study = database.study(second.study);
  const bool has_ratio = first.is_ok() && second.is_ok() && first_study.key.source == second_study.key.source;
  const auto differences = differing_knobs(first.knobs, second.knobs);
  if (options.json) {
    return print_json({{"trials", {trial_to_json(first_study, first), trial_to_json(second_study, second)}},
                       {"ratio", has_ratio ? Json(second.scaled_us / first.scaled_us) : Json()},
                       {"knobs", differences}});
  }
  fmt::print("trial {} of study {}: {}\ntrial {} of study {}: {}{}\n", first.id, first.study,
             time_of(first_study, first), second.id, second.study, time_of(second_study, second),
             has_ratio ? fmt::format(" ({:+.1f}%)", 100 * (second.scaled_us / first.scaled_us - 1)) : "");
  for (const auto& [knob, values] : differences)
    fmt::print("  {}\n", one_line(fmt::format("{}: {} -> {}", knob, values.first, values.second)));
}

void list_trials(Database& database, const std::vector<StudyTrials>& studies) {
  if (studies.empty()) fmt::print("{} has no trials\n", one_line(database.path()));
  for (const auto& [study, trials] : studies) {
    const Study& key = study.key;
    fmt::print("{}\n", one_line(fmt::format("study {}: {} at batch {}, context {}{}{}, {} on {}; {} trials", study.id,
                                            study.origin.label, key.batch, key.context,
                                            key.routing.empty() ? "" : ", routing ", key.routing_name(),
                                            to_text(key.source), key.device, database.count_trials(study.id))));
    fmt::print("  Megaloom {}; {}\n", one_line(key.generator), one_line(key.toolchain));
    if (study.winner != 0) {
      fmt::print("  trial {} won with {:.1f} us {}{}\n", study.winner, study.winner_us, to_text(key.source),
                 trials.empty() ? "" : token_rate(key, trials.front(), study.winner_us));
    }
    for (const Trial& trial : trials) {
      fmt::print("{:>8}  {:36}  {}\n", trial.id, time_of(study, trial),
                 trial.changes.empty() ? "default" : one_line(to_text(trial.changes)));
    }
  }
}

const StudyTrials& only_study(const std::vector<StudyTrials>& studies, const char* flag) {
  if (studies.size() != 1)
    throw InputError("{} takes one study, and there are {}; choose with --study", flag, studies.size());
  return studies.front();
}

/// Returns whether standard output is still free.
bool export_trials(Database& database, const std::vector<StudyTrials>& studies, const Options& options) {
  std::vector<std::pair<std::string, std::string>> files;
  if (!options.csv.empty()) files.emplace_back(options.csv, trials_to_csv(studies));
  if (!options.t4.empty()) files.emplace_back(options.t4, trials_to_t4(only_study(studies, "--t4")));
  if (!options.html.empty()) files.emplace_back(options.html, trials_to_html(studies, database));
  if (!options.output.empty()) {
    const StudyId study = only_study(studies, "--trace").study.id;
    if (files.emplace_back(options.output, database.winner_trace(study)).second.empty())
      throw InputError("study {} has no trace; tune it to the end", study);
  }
  for (const auto& [path, contents] : files) {
    if (path == "-") {
      std::fwrite(contents.data(), 1, contents.size(), stdout);
    } else {
      write_output(path, contents);
    }
  }
  return std::ranges::count(files, "-", &std::pair<std::string, std::string>::first) == 0;
}

void delete_studies(const Options& options) {
  // Read first, so that a mistake neither makes a file nor migrates one.
  Database unchanged(options.database, Database::Mode::kRead);
  for (const int study : options.deleted) unchanged.study(study);
  const std::int64_t trials = Database(options.database).remove({options.deleted.begin(), options.deleted.end()});
  notice(fmt::format("deleted study {} and {} trials", join(options.deleted, ", "), trials));
}

}  // namespace

void results(const Options& options) {
  const std::vector<std::string> outputs = {options.csv, options.t4, options.html, options.output};
  if (std::ranges::count(outputs, "-") + (options.json ? 1 : 0) > 1)
    throw InputError("only one thing can go to standard output; name a file for the others");

  std::deque<Database> others;
  for (const std::string& path : options.merged) others.emplace_back(path, Database::Mode::kRead);
  if (!options.deleted.empty()) delete_studies(options);
  Database database(options.database, others.empty() ? Database::Mode::kRead : Database::Mode::kWrite);
  for (Database& other : others) notice(fmt::format("{} new trials from {}", database.merge(other), other.path()));
  if (!options.compared.empty()) return compare_trials(database, options);

  const auto load = [&](int top) {
    std::vector<StudyTrials> studies;
    for (const StoredStudy& study :
         options.study == 0 ? database.studies() : std::vector{database.study(options.study)}) {
      studies.push_back({study, top == 0 ? database.trials(study.id) : database.best(study.id, top)});
    }
    return studies;
  };
  const bool exports = std::ranges::count(outputs, "") < std::ssize(outputs);
  if (exports && !export_trials(database, load(options.top), options)) return;
  if (!options.json) return list_trials(database, load(options.top == 0 ? 5 : options.top));
  Json trials = Json::array();
  for (const auto& [study, of_study] : load(options.top)) {
    for (const Trial& trial : of_study) trials.push_back(trial_to_json(study, trial));
  }
  print_json({{"trials", trials}});
}

}  // namespace megaloom::cli
