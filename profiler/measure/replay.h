#pragma once

#include "profiler/measure/engine.h"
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
  int launches = 0;
};

/// Submits each request at its arrival, with a prompt of seeded random tokens, and runs until all have ended.
ReplayResult replay(runtime::Server& server, const std::vector<RecordedRequest>& requests, int64_t vocabulary);

}  // namespace megaloom
