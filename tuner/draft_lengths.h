#pragma once

// How many drafts a round of speculative decoding should have at most. What a round costs is timed. What it gives
// depends on the text, so that is assumed.

#include "profiler/measure/rounds.h"
#include "tuner/trials/executor.h"

namespace megaloom {

/// The rounds of one shape, shortest first.
struct DraftTimes {
  Target shape;
  double acceptance = 0;  ///< the chance that a draft is right, if those before it are
  std::vector<RoundTimes> rounds;

  [[nodiscard]] double per_token_us(const RoundTimes& round) const;
  /// A longer round must gain over 1%, since it loses more where fewer drafts are accepted.
  [[nodiscard]] const RoundTimes& best() const;
};

struct DraftSettings {
  DraftRequest request;  ///< whose tokens, if it has any, are the only length to try
  double acceptance = 0.7;
};

/// Checks and times a round of every length, with the pins and otherwise default knobs. Leaves out the shapes that
/// have no room for drafts.
std::vector<DraftTimes> time_draft_lengths(Executor& executor, const BackendChoice& backend, const Workload& workload,
                                           const std::vector<Target>& shapes, const Knobs& pinned,
                                           const DraftSettings& settings);

}  // namespace megaloom
