#pragma once

#include "validate/served_model.h"
#include "workloads/requests.h"

namespace megaloom {

struct Percentiles {
  double median_us = 0;
  double p99_us = 0;
};

/// As the host sees them.
struct ReplayResult {
  int64_t prompt_tokens = 0;
  int64_t output_tokens = 0;
  double seconds = 0;
  Percentiles first_token;  ///< from a request's arrival, so with its time in the queue
  Percentiles per_token;    ///< between two tokens of one request
  int64_t launches = 0;
  int64_t preemptions = 0;
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
};

/// Submits each request at its arrival, with a prompt of seeded random tokens, and runs until all have ended. Each
/// adds its index to the seed of `sampling`.
ReplayResult replay(runtime::Engine& engine, const std::vector<RecordedRequest>& requests, int64_t vocabulary,
                    const Sampling& sampling = {});

/// For up to `batch` of the requests at once. Refuses one that could never fit.
EngineShape shape_for(const std::vector<RecordedRequest>& requests, const Workload& workload, int batch, int chunk,
                      int kv_tokens);

/// Replays on a GPU, after checking every bucket's kernel.
ReplayResult check_and_replay(runtime::Device& device, const Workload& workload, const std::vector<Plan>& buckets,
                              const EngineShape& shape, const std::vector<RecordedRequest>& requests,
                              const Sampling& sampling);

}  // namespace megaloom
