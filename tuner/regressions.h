#pragma once

#include "db/database.h"
#include "tuner/trials/executor.h"

namespace megaloom {

struct CheckResult {
  /// From the least to the most serious.
  enum class Outcome : std::uint8_t { kSkipped, kPassed, kNoisy, kSlower, kBroken, kWrong };

  StoredStudy study;
  Outcome outcome = Outcome::kSkipped;
  double median_us = 0;
  std::string detail;

  [[nodiscard]] std::string title() const;
};

const char* to_text(CheckResult::Outcome outcome);

struct CheckSettings {
  BackendChoice backend;
  std::string workload;  ///< where the model lies now; only its winners are checked. Empty for all, where they lay
  double tolerance = 0;  ///< a share of the stored time
  std::vector<std::string> outputs;  ///< of the caller, which must be no file of a workload
};

/// Replays the latest winner of each workload and shape that was found on this kind of machine, by any version. Those
/// of another device or source are skipped: a prediction is no baseline for a measurement. So are those of a workload
/// that has been edited and tuned again. Predictions assume the links that their tune assumed.
std::vector<CheckResult> check_winners(Executor& executor, const Machine& machine, Database& database,
                                       const CheckSettings& settings);

}  // namespace megaloom
