#pragma once

#include "tuner/regressions.h"

namespace megaloom {

struct StudyTrials {
  StoredStudy study;
  std::vector<Trial> trials;
};

/// " (1250 tokens/s)", to follow a time. Empty if the workload has no KV cache, which any of its trials tells.
std::string token_rate(const Study& study, const Trial& trial, double microseconds);

/// A row per trial.
std::string trials_to_csv(const std::vector<StudyTrials>& studies);
/// The open autotuning results format, as Kernel Tuner writes it. A predicted time is never named "time".
std::string trials_to_t4(const StudyTrials& study);
/// One page that needs no other file: each study's winner and gain, its convergence and its timeline.
std::string trials_to_html(const std::vector<StudyTrials>& studies, Database& database);

std::string checks_to_junit(const std::vector<CheckResult>& results);
std::string checks_to_markdown(const std::vector<CheckResult>& results, const Machine& machine);

}  // namespace megaloom
