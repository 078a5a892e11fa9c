#include "profiler/simulator/simulator.h"

#include <nlohmann/json.hpp>

#include "core/compile.h"
#include "core/ir/cards.h"
#include "core/support/files.h"
#include "profiler/measure/fit_tiles.h"
#include "tests/support/support.h"
#include "workloads/shapes.h"

namespace megaloom::test {
namespace {

TEST(Simulator, StaysAboveTheFloorAndRanksWhatIsKnown) {
  const Graph graph = open_workload("qwen3-0.6b").graph;
  const Calibration card = open_calibration("h100");
  const auto predict = [&](const Knobs& knobs) {
    return megaloom::predict(compile(graph, knobs, {.context = 128}), card);
  };
  EXPECT_GT(predict({}), static_cast<double>(compile(graph, {}, {}).floor_bytes()) / card.bytes_per_ns / 1e3);
  for (const Knobs& worse : {Knobs{{"signal", "counter"}},
                             {{"fusion", "off"}},
                             {{"ring_pages", "1"}},
                             {{"pages_in_flight", "4"}},
                             {{"launch", "graph"}}}) {
    EXPECT_GT(predict(worse), predict({})) << to_text(worse);
  }
}

TEST(Simulator, LetsTheLastSplitWorkBesideTheOthers) {
  const Plan plan = compile(open_workload("llama-3.2-1b").cut(1).graph, {}, {.batch = 16});
  std::map<std::string, trace::Time> first_start;
  std::map<std::string, trace::Time> last_end;
  for (const trace::Span& span : simulate(plan, open_calibration("h100"))) {
    const std::string& name = plan.grids[plan.tasks[span.task].grid].name;
    first_start[name] = std::min(first_start.try_emplace(name, span.ready()).first->second, span.ready());
    last_end[name] = std::max(last_end[name], span.end());
  }
  EXPECT_LT(first_start.at("layers.0.last_split.down") + 2000, last_end.at("layers.0.down"));
  EXPECT_GT(last_end.at("layers.0.last_split.down"), last_end.at("layers.0.down"));
}

TEST(Simulator, NeverOutrunsACardsTensorCores) {
  constexpr int kTokens = 4096;
  const Workload product = open_workload("qwen3-8b").only_product(true);
  const double flops = 2.0 * kTokens * static_cast<double>(product.graph.parameters());
  for (const Card& known : cards()) {
    const Calibration card = open_calibration(known.flag);
    const Plan plan = compile(product.graph, {}, Target::on(card.chip(), kTokens));
    EXPECT_GT(predict(plan, card), flops / known.teraflops / 1e6) << known.name;
  }
}

TEST(Simulator, GivesAQuantizedPromptAboutThePlainOnesTime) {
  const auto prompt_us = [](const char* format) {
    const Workload workload = open_first_layers("qwen3-8b", 2, {format});
    const Target prompt = {.batch = 512, .context = 512, .sequences = 1};
    return predict(compile(workload.graph, {}, prompt), open_calibration("h100"));
  };
  for (const char* format : {"fp8", "int4"}) EXPECT_NEAR(prompt_us(format) / prompt_us(""), 1, 0.25) << format;
}

TEST(Simulator, HasSendsOverlapAMatmulByDefaultOnlyWhereThatGains) {
  const Graph graph = open_workload("gemm-reduce-scatter").graph;
  const auto predict = [&](const Knobs& knobs) {
    return megaloom::predict(compile(graph, knobs, {.batch = 8192}), open_calibration("h200"));
  };
  const std::string eight = "0,1,2,3,4,5,6,7";
  EXPECT_LT(predict({{"devices", "0,1"}}), predict({{"devices", "0,1"}, {"transfer_workers", "4"}}));
  EXPECT_LT(predict({{"devices", eight}}), predict({{"devices", eight}, {"transfer_workers", "0"}}));
}

/// Probes of a GPU with slower counters and quicker attention than the built-in one.
struct OtherCard : testing::Test {
  OtherCard() {
    truth.counter_hop *= 2;
    for (double& rate : truth.tiles.at("attention")) rate *= 0.5;
    for (const Knobs& knobs : {Knobs{}, {{"signal", "counter"}}, {{"fusion", "off"}}, {{"launch", "graph"}}}) {
      Probe& probe = probes.emplace_back(compile(tiny_model().graph, knobs, {.workers = 8, .context = 64}));
      probe.measured_us = predict(probe.plan, truth);
      if (probe.plan.mode == LaunchMode::kGraph) continue;
      probe.traced.emplace(trace::outline(probe.plan)).add_step(simulate(probe.plan, truth), 0);
    }
  }

  Calibration truth = open_calibration("h200");
  std::vector<Probe> probes;
};

TEST_F(OtherCard, EachTileLearnsFromItsOwnTasks) {
  const Calibration usual = open_calibration("h200");
  Calibration card = usual;
  fit_tiles(card, probes);
  EXPECT_LT(card.tiles.at("attention")[kTask], 0.85 * usual.tiles.at("attention")[kTask]);
  EXPECT_EQ(card.tiles.at("wide_linear"), usual.tiles.at("wide_linear"));
}

TEST_F(OtherCard, BlamesL2ForNoMoreThanItCanTake) {
  Calibration card = open_calibration("h200");
  for (const auto& [kind, rates] : card.tiles) EXPECT_LE(rates[kSharedKb], kSlowestSharedKb) << kind;
  card.tiles.at("attention")[kSharedKb] = 100 * kSlowestSharedKb;
  fit_tiles(card, probes);
  EXPECT_LE(card.tiles.at("attention")[kSharedKb], kSlowestSharedKb);
}

TEST_F(OtherCard, IsRecoveredFromItsProbesAndSurvivesAFile) {
  EXPECT_GT(median_error(open_calibration("h200"), probes), 0.03);
  const TemporaryFolder folder;
  write_file(folder / "card.json", to_json(fit_calibration(open_calibration("h200"), probes)));
  EXPECT_LT(median_error(open_calibration(folder / "card.json"), probes), 0.015);
}

TEST(Calibration, EveryVersionOpens) {
  const Calibration usual = open_calibration("h200");
  const Calibration first = open_calibration(fixture("formats/v1.calibration.json"));
  EXPECT_EQ(first.name, "NVIDIA H200");
  EXPECT_NEAR(first.bytes_per_ns, 4602.4, 0.1);
  EXPECT_NEAR(first.claim / usual.claim, 615.3 / 379, 0.01);
  EXPECT_NEAR(first.tiles.at("attention")[kTask] / usual.tiles.at("attention")[kTask], 6990.0 / 4891, 0.01);
  const auto second = fixture("formats/v2.calibration.json");
  EXPECT_EQ(open_calibration(second).fence, nlohmann::json::parse(read_file(second).value_or(""))["fence"]);
}

TEST(Calibration, ABadFileIsRefusedByName) {
  const TemporaryFolder folder;
  const auto open_with = [&](const char* key, const nlohmann::json& value) {
    auto card = nlohmann::json::parse(to_json(open_calibration("h100")));
    card[nlohmann::json::json_pointer(key)] = value;
    write_file(folder / "card.json", card.dump());
    open_calibration(folder / "card.json");
  };
  EXPECT_TRUE(refuses("upgrade Megaloom", [&] { open_with("/version", 3); }));
  EXPECT_TRUE(refuses("linear.stage", [&] { open_with("/tiles/linear/stage", -1); }));
  EXPECT_TRUE(refuses("fence", [&] { open_with("/fence", "slow"); }));
}

}  // namespace
}  // namespace megaloom::test
