#include "core/compile.h"
#include "core/support/files.h"
#include "profiler/measure/bench.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

const Target kTarget = {.workers = 4, .batch = 2, .context = 70};

/// Reads at half its rate once it has held a model.
struct SlowAfterUse : Backend {
  [[nodiscard]] Machine machine() const override { return {.bytes_per_us = measured_rate}; }
  void measure_read_rate() override { measured_rate = rate; }
  std::unique_ptr<Evaluator> evaluator(const Workload& workload, const Plan& plan) override {
    rate /= 2;
    return simulator->evaluator(workload, plan);
  }

  std::unique_ptr<Backend> simulator = open_simulator("h100");
  double rate = 1000;
  double measured_rate = 0;
};

TEST(Bench, MeasuresTheFloorBeforeItLoadsTheModel) {
  const Workload workload = tiny_model();
  const Plan plan = compile(workload.graph, {}, kTarget);
  SlowAfterUse backend;
  EXPECT_DOUBLE_EQ(bench(backend, workload, plan).floor_us, static_cast<double>(plan.floor_bytes()) / 1000);
}

TEST(Bench, HasBaselinesForEveryKindOfStep) {
  for (const Settings& model : {Settings(), with_experts()}) {
    const Workload workload = tiny_model(model);
    for (const Target& step :
         {Target(), {.batch = 8}, {.batch = 17}, {.batch = 64}, {.batch = 300, .context = 300, .sequences = 1}}) {
      const std::vector<Plan> baselines = baselines_of(workload, compile(workload.graph, {}, step));
      ASSERT_EQ(baselines.size(), 2);
      for (const Plan& baseline : baselines) EXPECT_NE(baseline.mode, LaunchMode::kMegakernel);
    }
  }
}

TEST(Bench, AGraphHoldsNoWeightsInRegistersUnlessAsked) {
  const Workload workload = open_workload("llama-3.2-1b").cut(1);
  const Plan plan = compile(workload.graph, {}, {});
  EXPECT_EQ(plan.chosen_knobs().at("o.hold"), "on");
  EXPECT_EQ(baselines_of(workload, plan).front().chosen_knobs().at("o.hold"), "off");
  EXPECT_EQ(compile(workload.graph, {{"launch", "graph"}}, {}).chosen_knobs().at("o.hold"), "off");
  EXPECT_EQ(compile(workload.graph, {{"launch", "graph"}, {"o.hold", "on"}}, {}).chosen_knobs().at("o.hold"), "on");
}

}  // namespace
}  // namespace megaloom::test
