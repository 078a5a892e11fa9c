#include <set>

#include "core/compile.h"
#include "core/ir/print.h"
#include "core/ir/resolve.h"
#include "core/verify/verify.h"
#include "tests/support/candidates.h"

namespace megaloom::test {
namespace {

Plan plan_of_experts(Knobs knobs, int batch = 20) {
  knobs.emplace("scheduler", "static");
  if (batch <= kMmaTokens) knobs["signal"] = "counter";
  return compile(tiny_model(with_experts()).graph, knobs, {.workers = 4, .batch = batch});
}

std::vector<Task*> tasks_of(Plan& plan, const std::string& name) {
  std::vector<Task*> tasks;
  for (Task& task : plan.tasks) {
    if (plan.grids[task.grid].name == name) tasks.push_back(&task);
  }
  return tasks;
}

TaskGrid& grid_of(Plan& plan, const std::string& name) { return *std::ranges::find(plan.grids, name, &TaskGrid::name); }

testing::AssertionResult has_flaw(const Plan& plan, const std::string& part) {
  return contains(find_flaw(plan).value_or("none"), part);
}

TEST(GroupEvents, AreDerivedAndPrintedWithTheirCountsRangesAndMaps) {
  const std::string text = print_event_tensors(plan_of_experts({}));
  EXPECT_TRUE(contains(text,
                       "layers.0.experts.hidden: [8] events, counter; event g counts 2 x "
                       "(layers.0.experts.table.first[g+1] - first[g])"));
  EXPECT_TRUE(contains(text, "wait   layers.0.experts_down <- event g releases blocks first[g]:first[g+1]"));
  EXPECT_TRUE(contains(text, "wait   layers.0.experts_merge -> [layers.0.router[5i:+5, :]]"));
}

TEST(GroupEvents, AreNeededByEveryReader) {
  for (const char* reader : {"layers.1.experts_down", "layers.1.experts_merge"}) {
    Plan plan = plan_of_experts({});
    std::erase_if(tasks_of(plan, reader).back()->waits, [&](EventId event) { return plan.is_grouped(event); });
    EXPECT_TRUE(has_flaw(plan, "may read layers.1.experts."));
  }
}

TEST(GroupEvents, CoverOnlyTheRowsOfTheGroupsThatATaskAwaits) {
  Plan plan = plan_of_experts({});
  std::ranges::find(grid_of(plan, "layers.0.experts_down").accesses, AccessMode::kGather, &Access::mode)->mode =
      AccessMode::kRead;
  EXPECT_TRUE(has_flaw(plan, "may read layers.0.experts.hidden"));

  plan = plan_of_experts({});
  grid_of(plan, "layers.0.experts_merge").accesses.front().region[0] = Span::all();
  EXPECT_TRUE(has_flaw(plan, "may read layers.0.experts.parts"));
}

TEST(GroupEvents, NeedTheTableFirst) {
  Plan plan = plan_of_experts({});
  std::vector<Access>& accesses = grid_of(plan, "layers.0.experts_down").accesses;
  accesses.back().mode = AccessMode::kGather;
  EXPECT_TRUE(has_flaw(plan, "may use its grouping before it is written"));
  accesses.pop_back();
  EXPECT_TRUE(has_flaw(plan, "may use its grouping before it is written"));
}

TEST(Loader, RunsAheadOfItsWorkersEarlierTasksAndSoNeedsItsOwnWaits) {
  for (const char* name : {"layers.0.experts_down", "layers.0.attention"}) {
    Plan plan = compile(tiny_model(with_experts()).graph, {{"scheduler", "static"}}, {.workers = 1, .batch = 20});
    std::erase_if(tasks_of(plan, name).back()->waits, [&](EventId event) { return !plan.is_grouped(event); });
    EXPECT_TRUE(has_flaw(plan, "may read")) << name;
  }
}

TEST(Workspace, DoesNotGrowWithDepthWhateverTheEvents) {
  for (const int batch : {40, 128, 512}) {
    for (Settings settings : {Settings{}, with_experts()}) {
      const auto bytes = [&](const char* layers) {
        settings["num_hidden_layers"] = layers;
        return compile(tiny_model(settings).graph, {}, {.batch = batch, .sequences = 40}).memory.workspace_bytes;
      };
      EXPECT_EQ(bytes("12"), bytes("6")) << batch << tiny_config(settings);
    }
  }
}

TEST(Gates, EveryArrivalInALayerIsNeeded) {
  for (const int batch : {2, 20}) {
    const Plan valid = plan_of_experts({{"scheduler", "dynamic"}}, batch);
    ASSERT_EQ(valid.dynamic.queues.size(), 1);
    for (GateId gate = 0; gate < std::ssize(valid.dynamic.gates); ++gate) {
      if (!task_name(valid, valid.dynamic.gates[gate].tasks[0]).starts_with("layers.")) continue;
      Plan plan = valid;
      std::erase(
          std::ranges::find_if(plan.tasks, [&](const Task& task) { return std::ranges::count(task.gates, gate) > 0; })
              ->gates,
          gate);
      EXPECT_TRUE(has_flaw(plan, "arrivals and gets"));
      --plan.dynamic.gates[gate].count;
      EXPECT_TRUE(find_flaw(plan)) << "gate " << gate;
    }
  }
}

TEST(Gates, MustHoldATaskUntilItsProducersAreClaimed) {
  Plan plan = plan_of_experts({{"scheduler", "dynamic"}});
  const auto task = static_cast<TaskId>(tasks_of(plan, "layers.1.qkv").back() - plan.tasks.data());
  for (Gate& gate : plan.dynamic.gates) std::erase(gate.tasks, task);
  EXPECT_TRUE(has_flaw(plan, "may be claimed before its producer"));
}

TEST(Hybrid, EveryWorkerMustReachEachReadyQueueInItsTurn) {
  Plan plan = plan_of_experts({{"scheduler", "hybrid"}});
  std::vector<TaskId>& queue = plan.queues[0];
  const auto drain = std::ranges::find(queue, drain_entry(0));
  std::rotate(queue.begin(), drain, drain + 1);
  EXPECT_TRUE(has_flaw(plan, "deadlock"));
}

TEST(Schedulers, AcceptEveryMixOfStaticAndDynamicOperators) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const Target target = {.workers = 1 + static_cast<int>(random() % 40),
                           .batch = 1 + static_cast<int>(random() % (seed % 2 == 0 ? 8 : 128))};
    const Knobs pinned = {{"launch", "megakernel"}, {"scheduler", seed % 3 == 0 ? "dynamic" : "hybrid"}};
    EXPECT_FALSE(find_flaw(random_plan(tiny_model(random_mixture(random)).graph, target, pinned, random)))
        << "seed " << seed;
  }
}

TEST(Routing, TheFloorCountsOnlyTheExpertsThatAreTouched) {
  const Graph graph = open_workload("moe-layer").graph;
  constexpr int64_t kExpert = int64_t{3} * 2048 * 768 * 2;
  constexpr int64_t kRouter = int64_t{128} * 2048 * 2;
  EXPECT_EQ(compile(graph, {}, {}).floor_bytes(), kRouter + 8 * kExpert);
  EXPECT_NEAR(compile(graph, {}, {.batch = 4096}).floor_bytes(), kRouter + 128 * kExpert, 1e4);
  const auto touched = [&](Routing::Kind kind) {
    return compile(graph, {}, {.batch = 16, .routing = {kind}}).floor_bytes() / kExpert;
  };
  EXPECT_NEAR(touched(Routing::Kind::kUniform), 82, 8);
  EXPECT_LT(touched(Routing::Kind::kSkewed), 64);
}

TEST(Routing, ResolvesToAnEventForEachExpertThatIsTouched) {
  const Plan plan = resolve(compile(open_workload("moe-layer").graph, {{"signal", "counter"}}, {.batch = 2}));
  const std::vector<int>& keys = plan.keys.begin()->second;
  std::set<int> awaited;
  for (const EventId event : plan.tasks.back().waits) {
    if (plan.is_grouped(event) && plan.events[event].count > 0) awaited.insert(plan.events[event].index);
  }
  EXPECT_EQ(awaited, std::set(keys.begin() + 8, keys.end()));
}

}  // namespace
}  // namespace megaloom::test
