#include "core/compile.h"
#include "core/support/files.h"
#include "profiler/measure/bench.h"
#include "profiler/measure/calibrate.h"
#include "profiler/simulator/simulator.h"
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

TEST(Simulator, StaysAboveTheFloorAndRanksWhatIsKnown) {
  const Graph graph = open_workload("qwen3-0.6b").graph;
  const Calibration card = open_calibration("h100");
  const auto predict = [&](const Knobs& knobs) {
    return megaloom::predict(compile(graph, knobs, {.context = 128}), card);
  };
  EXPECT_GT(predict({}), static_cast<double>(compile(graph, {}, {}).floor_bytes()) / card.bytes_per_ns / 1e3);
  for (const Knobs& worse :
       {Knobs{{"signal", "counter"}}, {{"fusion", "off"}}, {{"ring_pages", "1"}}, {{"launch", "graph"}}}) {
    EXPECT_GT(predict(worse), predict({})) << to_text(worse);
  }
}

TEST(Calibration, IsRecoveredFromTheTimesThatItGivesAndSurvivesAFile) {
  Calibration truth = open_calibration("h200");
  truth.counter_hop *= 1.5;
  truth.task *= 0.6;
  std::vector<Probe> probes;
  for (const Knobs& knobs : {Knobs{}, {{"signal", "counter"}}, {{"fusion", "off"}}, {{"launch", "graph"}}}) {
    const Plan plan = compile(tiny_model().graph, knobs, kTarget);
    probes.push_back({plan, predict(plan, truth)});
  }
  EXPECT_GT(median_error(open_calibration("h200"), probes), 0.03);
  const TemporaryFolder folder;
  write_file(folder / "card.json", to_json(fit_calibration(open_calibration("h200"), probes)));
  EXPECT_LT(median_error(open_calibration(folder / "card.json"), probes), 0.01);
  write_file(folder / "card.json", R"({"version": 2})");
  EXPECT_TRUE(refuses("upgrade Megaloom", [&] { open_calibration(folder / "card.json"); }));
  EXPECT_EQ(open_calibration(fixture("formats/v1.calibration.json")).workers, 132);
}

}  // namespace
}  // namespace megaloom::test
