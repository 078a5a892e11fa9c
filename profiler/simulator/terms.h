#pragma once

// A task's time is a sum of terms: how much it has of something, times what its kind of tile takes for one of that.

#include <array>
#include <cstdint>

namespace megaloom {

enum class Phase : std::uint8_t {
  kSetup,    ///< from picking the task up until it can take its inputs; it overlaps the wait for them
  kReceive,  ///< from when they are there until it has them
  kBegin,
  kStream,  ///< spread over its ring stages
  kFinish,
};

enum Term : std::uint8_t {
  kSetup,
  kHeldKb,  ///< of weights that wait in registers
  kReceive,
  kReceivedKb,
  kSharedKb,  ///< that the average SM receives meanwhile, through the same L2
  kReadKb,
  kStage,
  kStreamedKb,
  kWidenedKb,  ///< of bfloat16, from a narrower format
  kTokenKb,    ///< of bfloat16, for each token that the tensor cores multiply it by
  kTurn,       ///< a strip, or a token or a head that it takes in turn
  kTask,
  kWrittenKb,
};

struct TermTraits {
  const char* name;  ///< in a calibration file
  Phase phase;
};

inline constexpr auto kTerms = std::to_array<TermTraits>({{"setup", Phase::kSetup},
                                                          {"held_kb", Phase::kSetup},
                                                          {"receive", Phase::kReceive},
                                                          {"received_kb", Phase::kReceive},
                                                          {"shared_kb", Phase::kReceive},
                                                          {"read_kb", Phase::kBegin},
                                                          {"stage", Phase::kStream},
                                                          {"streamed_kb", Phase::kStream},
                                                          {"widened_kb", Phase::kStream},
                                                          {"token_kb", Phase::kStream},
                                                          {"turn", Phase::kStream},
                                                          {"task", Phase::kFinish},
                                                          {"written_kb", Phase::kFinish}});

/// A task's amounts, or a tile's nanoseconds for one of each.
using Terms = std::array<double, kTerms.size()>;

/// Probes that read little would allow any rate for this term, but L2 gives every SM a kilobyte in less.
constexpr double kSlowestSharedKb = 150;

constexpr double time_in(Phase phase, const Terms& amounts, const Terms& rates) {
  double time = 0;
  for (std::size_t term = 0; term < kTerms.size(); ++term)
    time += kTerms[term].phase == phase ? amounts[term] * rates[term] : 0;
  return time;
}

}  // namespace megaloom
