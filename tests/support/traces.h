#pragma once

#include "codegen/kernels.h"
#include "profiler/trace/trace.h"
#include "tests/support/support.h"
#include "validate/session.h"

namespace megaloom::test {

/// A predicted trace of some steps of a small model.
trace::Trace predicted_trace(const Knobs& knobs = {}, int steps = 1);

struct TracedRun {
  trace::Trace trace;
  std::vector<float> logits;
};

/// The second step of a kernel that was compiled with tracing, recording at most `capacity` tasks.
TracedRun run_traced(runtime::Device& device, const Workload& workload, const Plan& plan, std::string image,
                     int capacity);

}  // namespace megaloom::test
