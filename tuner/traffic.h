#pragma once

// Which steps a server would run for some traffic, and so which shapes are worth tuning.

#include "codegen/buckets.h"
#include "profiler/simulator/calibration.h"
#include "workloads/requests.h"
#include "workloads/workload.h"

namespace megaloom {

struct TimedBucket {
  int tokens = 0;
  double step_us = 0;
};

struct BucketUse {
  int64_t steps = 0;
  double context = 0;  ///< the mean over those steps of their sequences' mean length
};

/// Plays requests through the engine's policy, with a KV cache that never fills: first come, first served, a token for
/// each decoding sequence, and the rest of `chunk` for prompts. Returns the use of each bucket, smallest first.
std::vector<BucketUse> play_traffic(const std::vector<RecordedRequest>& requests,
                                    const std::vector<TimedBucket>& buckets, int sequences, int chunk);

struct TrafficShapes {
  std::vector<Target> targets;
  std::vector<double> weights;  ///< each target's share of all steps
  double prefill_share = 0;     ///< of the steps, those too large for any batch, whose kernels take no winner
};

/// The batches that the traffic uses, each at about its mean context, when steps take their predicted times.
TrafficShapes shapes_of_traffic(const std::vector<RecordedRequest>& requests, const Workload& workload,
                                const Knobs& pinned, BucketShape shape, const Calibration& card);

}  // namespace megaloom
