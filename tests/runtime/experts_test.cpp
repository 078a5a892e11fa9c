#include <gmock/gmock.h>

#include "core/compile.h"
#include "core/reference/reference.h"
#include "emulator/emulated_device.h"
#include "manifest/error.h"
#include "tests/support/candidates.h"
#include "validate/checker.h"

namespace megaloom::test {
namespace {

constexpr std::array kSchedulers = {"static", "dynamic", "hybrid"};

class RandomMixture : public testing::TestWithParam<unsigned> {};

TEST_P(RandomMixture, MatchesTheReference) {
  std::mt19937 random(GetParam());
  const Settings settings = random_mixture(random);
  const std::array<std::pair<int, int>, 9> shapes = {
      {{1, 1}, {8, 8}, {3, 3}, {20, 20}, {70, 2}, {2, 2}, {5, 5}, {150, 1}, {9, 9}}};
  const auto [batch, sequences] = shapes.at(GetParam());
  const Workload workload = tiny_model(settings).cut(batch > 20 ? 1 : 2);
  const Target target = {
      .workers = 1 + static_cast<int>(random() % 6), .batch = batch, .context = 40, .sequences = sequences};
  Knobs pinned = {{"launch", "megakernel"}, {"scheduler", kSchedulers.at(GetParam() % 3)}};
  if (GetParam() == 6) pinned = {{"launch", "graph"}};
  const Plan plan = random_plan(workload.graph, target, pinned, random);
  const auto device = emulator::make_device(target.workers, GetParam());
  EXPECT_LT(error_against_reference(*device, build_for_emulator, workload, plan, random), kRoundingError)
      << tiny_config(settings) << to_text(plan.chosen_knobs());
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomMixture, testing::Range(0U, 9U));

/// A router whose rows repeat every `period` experts, so that their scores tie exactly.
class TiedRouter : public WeightSource {
 public:
  TiedRouter(int64_t experts, int64_t width, int64_t period) {
    for (int64_t i = 0; i < experts * width; ++i)
      values_.push_back(static_cast<float>(i % (period * width) * 7919 % 17 - 8) / 32);
  }
  [[nodiscard]] abi::StoredWeight find(const std::string& name) const override {
    if (name != "mlp.gate.weight") return {};
    return stored_numbers(abi::Plane::kF32, std::as_bytes(std::span(values_)));
  }

 private:
  std::vector<float> values_;
};

/// One layer of experts, at 4 tokens on the mma tiles and at 70 on wgmma's, where an expert can need two blocks.
class ExtremeRouting : public testing::TestWithParam<int> {
 protected:
  static Workload layer(int experts, int top_k) {
    return tiny_model(with_experts({{"hidden_size", "64"},
                                    {"moe_intermediate_size", "24"},
                                    {"num_experts", std::to_string(experts)},
                                    {"num_experts_per_tok", std::to_string(top_k)}}))
        .only_experts();
  }

  static std::vector<Row> rows_for(const Graph& graph, int step, const std::function<std::vector<int>(int)>& route_of) {
    std::vector<Row> rows(GetParam());
    for (int row = 0; row < GetParam(); ++row)
      rows[row] = {.route = route_of(row), .inputs = seeded_inputs(graph.inputs, 100 * step + row)};
    return rows;
  }

  /// Under every scheduler and many orders of threads, for two steps so that both sets of counters are used. The
  /// reference is the oracle for the barrier baseline, and that for the rest, bit for bit.
  static void expect_right(const Workload& workload, const std::function<std::vector<int>(int)>& route_of) {
    const auto run = [&](const Knobs& knobs, unsigned seed) {
      const int workers = 2 + static_cast<int>(seed % 3);
      const auto device = emulator::make_device(workers, seed);
      const Kernel kernel =
          build_for_emulator(compile(workload.graph, knobs, {.workers = workers, .batch = GetParam()}));
      Residence residence(*device, kernel, *workload.weights, {});
      Session session(residence, workload.graph, kernel);
      return take_steps(workload.graph, session, route_of);
    };
    Reference reference(workload.graph, *workload.weights);
    const Results oracle = take_steps(workload.graph, reference, route_of);
    const Results expected = run({{"launch", "barriers"}}, 0);
    EXPECT_EQ(expected.routes, oracle.routes);
    EXPECT_LT(relative_error(expected.outputs, oracle.outputs), 0.02);
    for (unsigned seed = 0; seed < 24; ++seed) {
      Knobs knobs = {{"scheduler", kSchedulers.at(seed / 8)}};
      if (seed >= 8)
        knobs.insert({{"early_push", seed % 2 == 0 ? "on" : "off"}, {"queue_shards", seed % 4 < 2 ? "1" : "2"}});
      if (GetParam() <= kMmaTokens) knobs["signal"] = seed % 8 < 4 ? "data" : "counter";
      EXPECT_TRUE(run(knobs, seed).outputs == expected.outputs) << "seed " << seed << ", " << to_text(knobs);
    }
  }

  struct Results {
    std::vector<float> outputs;
    std::vector<std::vector<int>> routes;
  };

  static Results take_steps(const Graph& graph, Decoder& decoder,
                            const std::function<std::vector<int>(int)>& route_of) {
    Results results;
    for (int step = 0; step < 2; ++step) {
      decoder.step(rows_for(graph, step, route_of));
      for (int row = 0; row < GetParam(); ++row)
        std::ranges::copy(decoder.logits(row), std::back_inserter(results.outputs));
    }
    results.routes = decoder.routes();
    return results;
  }
};

TEST_P(ExtremeRouting, EveryTokenGoesToOneExpertAndTheOthersGetNone) {
  expect_right(layer(3, 1), [](int /*token*/) { return std::vector{2}; });
}

TEST_P(ExtremeRouting, TheQueueIsFullWhenNoTaskIsVoid) {
  const Workload workload = layer(3, 1);
  const auto route_of = [](int token) { return std::vector{std::min(token, 2)}; };
  std::vector<std::vector<int>> routes(GetParam());
  for (int token = 0; token < GetParam(); ++token) routes[token] = route_of(token);
  const Routing routing = {Routing::Kind::kRecorded, std::make_shared<decltype(routes)>(routes)};
  const Plan plan = compile(workload.graph, {{"scheduler", "dynamic"}}, {.batch = GetParam(), .routing = routing});
  const Grouping& grouping = plan.grids.back().grouping;
  ASSERT_EQ(plan.block_groups(grouping).size(), grouping.most_blocks);
  expect_right(workload, route_of);
}

TEST_P(ExtremeRouting, TiesGoToTheLowerExpert) {
  Workload workload = layer(40, 3);
  workload.weights = std::make_shared<TiedRouter>(40, 64, 2);
  const auto unpinned = [](int /*token*/) { return std::vector<int>(); };
  Reference reference(workload.graph, *workload.weights);
  for (const std::vector<int>& route : take_steps(workload.graph, reference, unpinned).routes) {
    EXPECT_THAT(route, testing::AnyOf(testing::ElementsAre(0, 2, 4), testing::ElementsAre(1, 3, 5)));
  }
  expect_right(workload, unpinned);
}

INSTANTIATE_TEST_SUITE_P(Tokens, ExtremeRouting, testing::Values(4, 70));

TEST(Experts, ATimeoutBeforeTheTableIsNamedAndLeavesTheRingInStep) {
  const Workload workload = tiny_model(with_experts()).only_experts();
  const auto device = emulator::make_device(3);
  Kernel kernel = build_for_emulator(compile(workload.graph, {}, {.workers = 3}));
  for (abi::Task& task : kernel.manifest.tasks) {
    if (task.op >= 0 && kernel.manifest.operators[task.op].name == "router_top") task.notifies = 0;
  }
  Residence residence(*device, kernel, *workload.weights, {});
  Session session(residence, workload.graph, kernel);
  EXPECT_THAT([&] { session.step(std::vector<Row>(1)); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("the kernel hung: on SM")));
}

TEST(ReadyQueue, NamesATaskThatIsNeverPushedAndRecovers) {
  const Workload workload = tiny_model(with_experts()).only_experts();
  const auto device = emulator::make_device(2);
  Kernel kernel = build_for_emulator(compile(workload.graph, {{"scheduler", "dynamic"}}, {.workers = 2}));
  kernel.manifest.gates.back().count += 1;
  Residence residence(*device, kernel, *workload.weights, {});
  Session session(residence, workload.graph, kernel);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_THAT(
        [&] { session.step(std::vector<Row>(1)); },
        testing::ThrowsMessage<Error>(testing::HasSubstr("of the ready queue from router, which was never pushed")));
  }
}

}  // namespace
}  // namespace megaloom::test
