#include "cli/report.h"
#include "cli/selection.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"
#include "core/support/outputs.h"
#include "tuner/reports/reports.h"

namespace megaloom::cli {

void check(const Options& options) {
  using Outcome = CheckResult::Outcome;
  Database database(options.database, Database::Mode::kRead);
  const CheckSettings settings = {
      {options.target, options.recording}, options.workload, options.tolerance_percent / 100, options.written};
  if (settings.backend.is_gpu() && options.executor == "local")
    require_driver("--target checks predicted winners without a GPU");
  const std::unique_ptr<Executor> executor = select_executor(options);
  const InterruptWatch watch([&] { executor->abandon(); });
  const Machine machine = executor->describe(settings.backend);
  const std::vector<CheckResult> results = check_winners(*executor, machine, database, settings);

  if (!options.junit.empty()) write_output(options.junit, checks_to_junit(results));
  if (!options.markdown.empty()) write_output(options.markdown, checks_to_markdown(results, machine));
  Json checks = Json::array();
  for (const CheckResult& result : results) {
    const StoredStudy& study = result.study;
    checks.push_back({{"study", study.id},
                      {"workload", study.origin.label},
                      {"batch", study.key.batch},
                      {"context", study.key.context},
                      {"source", to_text(study.key.source)},
                      {"outcome", to_text(result.outcome)},
                      {"stored_us", study.winner_us},
                      {"median_us", result.median_us > 0 ? Json(result.median_us) : Json()},
                      {"detail", result.detail}});
    if (!options.json)
      fmt::print("{:8} {}\n", to_text(result.outcome), one_line(result.title() + ": " + result.detail));
  }
  if (options.json) print_json({{"source", to_text(machine.source)}, {"device", machine.device}, {"checks", checks}});

  const std::map<Outcome, Failure> failures = {{Outcome::kNoisy, Failure::kNoisy},
                                               {Outcome::kSlower, Failure::kSlower},
                                               {Outcome::kBroken, Failure::kBug},
                                               {Outcome::kWrong, Failure::kWrongResult}};
  const CheckResult& worst = *std::ranges::max_element(results, {}, &CheckResult::outcome);
  if (failures.contains(worst.outcome))
    throw Error(failures.at(worst.outcome), fmt::format("{} is {}", worst.title(), to_text(worst.outcome)));
}

}  // namespace megaloom::cli
