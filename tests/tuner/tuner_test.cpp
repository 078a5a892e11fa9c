#include "core/compile.h"
#include "core/support/files.h"
#include "runtime/emulator/emulated_device.h"
#include "runtime/launcher/error.h"
#include "tests/support/support.h"
#include "tuner/checker.h"
#include "tuner/simulator.h"
#include "tuner/tune.h"

namespace megaloom::test {
namespace {

constexpr Target kTarget = {.workers = 4, .batch = 2, .context = 70};

/// A backend whose times, and failures, are a function of the knobs.
struct Scripted : Backend {
  using Script = std::function<double(const Knobs& changed, bool is_final)>;

  struct Playing : Evaluator {
    explicit Playing(Script given) : script(std::move(given)) {}
    std::vector<double> time(const Plan& plan) override { return {script(plan.changed_knobs(), false)}; }
    Comparison compare(const std::vector<Plan>& plans) override {
      Comparison comparison;
      for (const Plan& plan : plans) comparison.samples.push_back({script(plan.changed_knobs(), true)});
      return comparison;
    }
    trace::Trace trace(const Plan& plan, const std::vector<Plan>& /*baselines*/, int /*steps*/) override {
      return trace::outline(plan);
    }
    Script script;
  };

  [[nodiscard]] Source source() const override { return Source::kPredicted; }
  [[nodiscard]] std::string device() const override { return "script"; }
  [[nodiscard]] std::string toolchain() const override { return ""; }
  [[nodiscard]] std::string method() const override { return ""; }
  [[nodiscard]] int workers() const override { return kTarget.workers; }
  [[nodiscard]] int64_t free_bytes() const override { return 0; }
  double bytes_per_us() override { return 1e6; }
  std::unique_ptr<Evaluator> evaluator(const Workload& /*workload*/, const Plan& /*plan*/) override {
    return std::make_unique<Playing>(script);
  }

  Script script;
};

struct Tune : testing::Test {
  BenchResult run(int trials, const Knobs& pinned = {}) {
    counts = {};
    return tune(backend, tiny_model(), kTarget, database, {pinned, std::chrono::hours(1), trials, 0}, counts);
  }

  TemporaryFolder folder;
  Database database{folder / "db"};
  Scripted backend;
  TrialCounts counts;
};

TEST_F(Tune, FindsGainsAndOutlivesFailures) {
  backend.script = [](const Knobs& knobs, bool /*is_final*/) {
    if (knobs.contains("fusion")) throw WrongResult("fast, and wrong");
    if (knobs.contains("page_kb") || knobs.contains("tiles")) throw Bug("does not compile");
    if (knobs.contains("qkv.signal")) throw launcher::Error(launcher::Error::Kind::kHang, "hung");
    const double gains = (knobs.contains("o.waves") ? 10 : 0) + (knobs.contains("down.signal") ? 10 : 0);
    return 100 - gains + static_cast<double>(knobs.size());
  };
  const BenchResult result = run(70);
  EXPECT_EQ(result.changed_knobs, (Knobs{{"o.waves", "2"}, {"down.signal", "counter"}}));
  EXPECT_EQ(result.baselines.at("default"), 100);
  EXPECT_GE(counts.failed, 3);
}

TEST_F(Tune, KeepsTheDefaultWhenAGainDoesNotRepeat) {
  backend.script = [](const Knobs& knobs, bool is_final) { return knobs.empty() ? 100 : (is_final ? 101 : 90); };
  EXPECT_EQ(run(10).changed_knobs, Knobs{});
}

TEST_F(Tune, RepeatsNoStoredTrial) {
  std::map<Knobs, int> timed;
  backend.script = [&](const Knobs& knobs, bool is_final) {
    EXPECT_TRUE(is_final || ++timed[knobs] == 1) << to_text(knobs);
    return 100.0 + static_cast<double>(knobs.size());
  };
  run(5);
  run(8);
  EXPECT_EQ(std::pair(counts.added, counts.reused), std::pair(3, 5));
  run(8);
  EXPECT_EQ(counts.added, 0);
}

TEST_F(Tune, GoesOnFromAStartThatFails) {
  backend.script = [](const Knobs& knobs, bool /*is_final*/) {
    if (knobs.empty()) throw launcher::Error(launcher::Error::Kind::kHang, "hung");
    return 100;
  };
  EXPECT_NE(run(4).changed_knobs, Knobs{});
}

TEST_F(Tune, UnderPinsNeverReplacesAFasterWinner) {
  backend.script = [](const Knobs& knobs, bool /*is_final*/) { return knobs.empty() ? 100 : 200; };
  run(1);
  EXPECT_EQ(run(1, {{"ring_pages", "02"}}).baselines.at("pinned"), 200);
  EXPECT_EQ(sqlite::Connection(folder / "db").integer("SELECT winner_us FROM studies"), 100);
  run(1, {{"ring_pages", "02"}});
  EXPECT_EQ(counts.added, 0);
}

TEST_F(Tune, LeavesPinnedKnobsAlone) {
  backend.script = [](const Knobs& knobs, bool /*is_final*/) { return knobs.contains("o.waves") ? 100 : 50; };
  run(3);
  EXPECT_EQ(run(30, {{"o.waves", "2"}}).knobs.at("o.waves"), "2");
}

Kernel with_swapped_operands(Kernel kernel, const std::string& name, int first, int second) {
  auto& operands = std::ranges::find(kernel.manifest.operators, name, &launcher::Manifest::Operator::name)->operands;
  std::swap(operands[first], operands[second]);
  return kernel;
}

TEST(Checker, AdmitsOnlyRightKernels) {
  const Workload workload = tiny_model({{"num_hidden_layers", "3"}});
  const auto device = emulator::make_device();
  Checker checker(*device, workload, kTarget, build_for_emulator);
  const Kernel right = build_for_emulator(compile(workload.graph, {{"signal", "counter"}}, kTarget));
  EXPECT_NE(checker.admit(right), nullptr);
  EXPECT_TRUE(fails(Failure::kWrongResult, "those of the default plan",
                    [&] { checker.admit(with_swapped_operands(right, "layers.2.attention", 6, 7)); }));

  // The kernel before it left the right logits at the same addresses.
  Kernel lazy = right;
  for (abi::Task& task : lazy.manifest.tasks) {
    if (task.op >= 0 && lazy.manifest.operators[task.op].name == "head") task.at[0] = 0;
  }
  EXPECT_TRUE(fails(Failure::kWrongResult, "", [&] { checker.admit(lazy); }));
}

TEST(Checker, CatchesAFaultThatEveryKernelShares) {
  const auto build = [](const Plan& plan) {
    return with_swapped_operands(build_for_emulator(plan), "layers.1.attention", 6, 7);
  };
  EXPECT_TRUE(fails(Failure::kWrongResult, "those of the reference",
                    [&] { Checker(*emulator::make_device(), tiny_model(), kTarget, build); }));
}

TEST(Simulator, StaysAboveTheFloorAndRanksWhatIsKnown) {
  const Graph graph = open_workload("qwen3-0.6b").graph;
  const Calibration& card = bundled_calibration("h100");
  const auto predict = [&](const Knobs& knobs) {
    return megaloom::predict(compile(graph, knobs, {.context = 128}), card);
  };
  EXPECT_GT(predict({}), static_cast<double>(compile(graph, {}, {}).floor_bytes()) / card.bytes_per_ns / 1e3);
  for (const Knobs& worse :
       {Knobs{{"signal", "counter"}}, {{"fusion", "off"}}, {{"ring_pages", "1"}}, {{"launch", "graph"}}}) {
    EXPECT_GT(predict(worse), predict({})) << to_text(worse);
  }
}

}  // namespace
}  // namespace megaloom::test
