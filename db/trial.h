#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "core/ir/knobs.h"
#include "core/ir/precision.h"
#include "core/support/source.h"

namespace megaloom {

/// Everything that a time depends on, apart from the knobs. No path or model name is part of it.
struct Study {
  std::string graph;  ///< a fingerprint of its operators and shapes
  int batch = 0;
  int context = 0;
  std::string device;
  std::string toolchain;
  std::string generator;
  Source source = Source::kPredicted;
  std::string routing;  ///< none, a distribution's name, or the text of a routing file

  [[nodiscard]] std::string routing_name() const { return routing.starts_with('{') ? "recorded" : routing; }
};

/// How to run a study again, and what to call it. None of it is part of its identity.
struct Origin {
  std::string label;
  std::string argument;  ///< that named the workload
  int layers = 0;
  double weight = 1;  ///< of its shape among the workload's
  double bytes_per_us = 0;
  Precision precision;
};

/// The most drafts of a round, for each drafter that was tuned.
using DraftLengths = std::map<std::string, int>;

using StudyId = std::int64_t;
using TrialId = std::int64_t;

struct StoredStudy {
  StudyId id = 0;
  Study key;
  Origin origin;
  TrialId winner = 0;  ///< none until a tune has ended
  double winner_us = 0;
  double floor_us = 0;
  DraftLengths draft_lengths;
};

enum class Verdict : std::uint8_t { kOk, kCompileError, kWrongResult, kHang, kFault };
inline const char* to_text(Verdict verdict) {
  return std::array{"ok", "compile_error", "wrong_result", "hang", "fault"}.at(static_cast<std::size_t>(verdict));
}

struct Trial {
  Knobs knobs;
  Verdict verdict = Verdict::kOk;
  std::string detail;              ///< why it failed
  std::vector<double> samples_us;  ///< none unless it is ok
  Knobs changes;                   ///< from the defaults of its generator; only `knobs` rebuilds it in another
  /// Its median, scaled by how the incumbent ran on the same GPU at the same time. Trials are ranked by this.
  double scaled_us = 0;
  double incumbent_us = 0;
  double predicted_us = 0;  ///< by the simulator
  std::string host;

  // Set by the database.
  TrialId id = 0;
  StudyId study = 0;
  std::string created_at;

  [[nodiscard]] bool is_ok() const { return verdict == Verdict::kOk; }
};

}  // namespace megaloom
