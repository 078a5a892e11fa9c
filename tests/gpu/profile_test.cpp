#include "profiler/measure/profile.h"

#include "codegen/emit.h"
#include "codegen/nvrtc.h"
#include "core/compile.h"
#include "profiler/trace/analysis.h"
#include "tests/gpu/gpu.h"
#include "tests/support/traces.h"

namespace megaloom::test {
namespace {

TEST_F(Gpu, APlantedDelayIsTheFirstCause) {
  const Workload workload = open_workload("smollm2-135m").cut(1);
  const Plan plan =
      compile(workload.graph, {{"down.signal", "counter"}}, {.workers = device->workers(), .arch = device->arch()});
  std::string source = emit_source(plan, true);
  const std::string tile = "using DownTile = Linear<DownTileConfig>;";
  source.replace(source.find(tile), tile.size(), R"(
    struct DownTile : Linear<DownTileConfig> {
      static MEGALOOM_DEVICE void compute(Consumer& consumer) {
        Linear::compute(consumer);
        sync_consumers();
        for (const u64 start = now_ns(); consumer.at(0) == 7 && now_ns() - start < 20000000;) {}
      }
    };)");
  const int tasks = static_cast<int>(plan.tasks.size());
  const trace::Cause first =
      trace::analyze(run_traced(*device, workload, plan, compile_cubin(source, plan.target.arch).image, tasks).trace)
          .causes.at(0);
  EXPECT_EQ(first.title(), "down: compute");
  EXPECT_EQ(first.worst_task, "layers.0.down(7)");
  EXPECT_GT(first.over_floor_us, 19'000);
}

TEST_F(Gpu, AProfileLiesInsideItsLaunchAndRespectsCauseAndEffect) {
  const Workload workload = open_workload("smollm2-135m");
  const std::unique_ptr<Backend> backend = open_gpu();
  const Plan plan = compile(workload.graph, {}, {.workers = device->workers(), .arch = device->arch(), .context = 128});
  const trace::Trace trace = profile(*backend, workload, plan, 2);
  const trace::Analysis analysis = trace::analyze(trace);
  EXPECT_EQ(trace.dropped, 0);
  EXPECT_EQ(analysis.early_spans, 0);
  EXPECT_NEAR(analysis.span_us, analysis.kernel_us, 0.03 * analysis.kernel_us);
}

}  // namespace
}  // namespace megaloom::test
