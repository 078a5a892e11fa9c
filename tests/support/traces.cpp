#include "tests/support/traces.h"

#include "codegen/manifest.h"
#include "core/compile.h"
#include "profiler/capture/task_recorder.h"
#include "profiler/measure/profile.h"

namespace megaloom::test {

trace::Trace predicted_trace(const Knobs& knobs, int steps) {
  const Workload workload = open_workload("smollm2-135m").cut(2);
  return profile(*open_simulator("h100"), workload, compile(workload.graph, knobs, {.context = 128}), steps);
}

TracedRun run_traced(runtime::Device& device, const Workload& workload, const Plan& plan, std::string image,
                     int capacity) {
  const Kernel kernel = {make_manifest(plan), std::move(image)};
  Residence residence(device, kernel, *workload.weights, {1, 2});
  Session session(residence, workload.graph, kernel);
  const TaskRecorder recorder(device, session.team(), static_cast<int>(plan.queues.size()) * plan.ranks.count(),
                              capacity);
  for (const int position : {0, 1}) {
    recorder.reset();
    session.step(std::vector<Row>{{0, position, 5 + position}});
  }
  TracedRun run = {trace::outline(plan), session.logits(0)};
  run.trace.provenance.bytes_per_us = 3e6;
  add_step(run.trace, recorder.collect(), 0);
  return run;
}

}  // namespace megaloom::test
