#include "core/compile.h"
#include "core/ir/builder.h"
#include "core/ir/print.h"
#include "core/support/text.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

const Target kSmall = {.workers = 8, .batch = 2, .context = 64};

std::string roles(const Plan& plan) {
  return join(plan.graph.nodes, " ", [](const Node& node) { return node.role; });
}

Plan one_layer(const Settings& settings, const Knobs& knobs = {}) {
  return compile(tiny_model(settings).cut(1).graph, knobs, kSmall);
}

const EventTensor& events_of(const Plan& plan, const std::string& name) {
  return plan.event_tensors.at(std::ranges::find(plan.event_tensors, name, &EventTensor::name) -
                               plan.event_tensors.begin());
}

TEST(Fusion, LeavesSixOperatorsALayerInEveryFamily) {
  for (const char* family : {R"("llama")", R"("qwen2")", R"("qwen3")"}) {
    const Plan plan = one_layer({{"model_type", family}, {"mlp_bias", "true"}, {"attention_bias", "true"}});
    EXPECT_EQ(roles(plan), "embed qkv attention_splits attention o gate_up down head sample sample_merge") << family;
  }
}

TEST(Fusion, SwitchedOffKeepsTheWeightLayout) {
  const Plan fused = one_layer({});
  const Plan apart = one_layer({}, {{"fusion", "off"}});
  EXPECT_TRUE(contains(roles(apart),
                       "attention_norm qkv q_rope k_rope attention_splits attention o attention_add mlp_norm gate_up"));
  for (std::size_t id = 0; id < fused.graph.tensors.size(); ++id) {
    if (fused.memory.tensors[id].space != Space::kWeights) continue;
    EXPECT_EQ(fused.memory.tensors[id].offset, apart.memory.tensors[id].offset);
  }
}

TEST(Fusion, KeepsAResultThatSomethingElseReads) {
  GraphBuilder builder;
  const View input = builder.embedding("embed", builder.indices("ids"), builder.matrix("table", 10, 32));
  const View product = builder.linear("product", input, builder.matrix("weight", 32, 32));
  builder.output(builder.silu_gate("gate", builder.add("sum", input, product), product), "out", DType::kBf16);
  EXPECT_EQ(roles(compile(std::move(builder).finish(), {}, kSmall)), "embed product gate");
}

TEST(Builder, RefusesMismatchedShapes) {
  GraphBuilder builder;
  const View input = builder.embedding("embed", builder.indices("ids"), builder.matrix("table", 10, 32));
  EXPECT_TRUE(refuses("up: the weight must be a matrix as wide",
                      [&] { builder.linear("up", input, builder.matrix("w", 8, 16)); }));
}

TEST(Events, FollowTheRegions) {
  const Plan plan = one_layer({}, {{"signal", "counter"}});
  // An event per head of q, k and v: attention starts on a head before the others are done.
  EXPECT_EQ(events_of(plan, "layers.0.qkv").size(kSmall.bounds()), 4 + 2 + 2);
  // Every task of the next product needs every column, so all those events have the same consumers.
  EXPECT_TRUE(events_of(plan, "layers.0.gate_up").axes.empty());
}

TEST(Events, KeepSymbolicExtents) {
  const Plan plan = one_layer({}, {{"attention.splits", "4"}});
  EXPECT_EQ(events_of(plan, "layers.0.attention.parts").axes.at(0).extent, Extent(kTokens));
}

TEST(Events, ImpliedByCountersAreDropped) {
  const auto waits_of_down = [](const char* signal) {
    const Plan plan = one_layer({}, {{"signal", signal}});
    const auto is_down = [&](const Task& task) { return plan.grids[task.grid].role == "down"; };
    return std::ranges::find_if(plan.tasks, is_down)->waits.size();
  };
  EXPECT_EQ(waits_of_down("counter"), 1);
  EXPECT_EQ(waits_of_down("data"), 2) << "an in-data event orders nothing else, so the residual needs its own";
}

TEST(Events, WithTheSameProducersOrTheSameConsumersMerge) {
  GraphBuilder builder;
  const View ids = builder.indices("ids");
  const View a = builder.embedding("a", ids, builder.matrix("table a", 10, 32));
  const View b = builder.embedding("b", ids, builder.matrix("table b", 10, 32));
  const View sum = builder.add("sum", a, b);
  builder.output(builder.linear("left", sum, builder.matrix("left", 20, 32)), "left", DType::kF32);
  builder.output(builder.linear("right", sum, builder.matrix("right", 20, 32)), "right", DType::kF32);
  const Plan plan = compile(std::move(builder).finish(), {{"signal", "counter"}}, kSmall);
  ASSERT_EQ(plan.event_tensors.size(), 2) << print_event_tensors(plan);
  EXPECT_EQ(events_of(plan, "a+b").notifiers.size(), 2);
  EXPECT_EQ(events_of(plan, "sum").waiters.size(), 2);
}

TEST(Linearize, GivesEachEventTheRangesOfItsConsumers) {
  const Plan plan = one_layer({}, {{"signal", "counter"}, {"attention.splits", "2"}});
  for (EventId event = 0; event < std::ssize(plan.events); ++event) {
    std::vector<int64_t> waiting;
    for (TaskId task = 0; task < std::ssize(plan.tasks); ++task) {
      if (std::ranges::count(plan.tasks[task].waits, event) > 0) waiting.push_back(task);
    }
    std::vector<int64_t> in_ranges;
    for (const Interval& range : plan.events[event].consumers) {
      for (int64_t task = range.begin; task < range.end; ++task) in_ranges.push_back(task);
    }
    EXPECT_EQ(in_ranges, waiting) << event_name(plan, event);
    EXPECT_LE(plan.events[event].consumers.size(), plan.event_tensors[plan.events[event].tensor].waiters.size());
  }
}

TEST(Placement, GivesAttentionSmsThatHadNoPartInTheMatmulBefore) {
  const Plan plan = compile(open_workload("smollm2-135m").cut(3).graph, {}, {.context = 512});
  int attending = 0;
  for (const std::vector<TaskId>& queue : plan.queues) {
    std::set<std::string> names;
    for (const TaskId id : queue) {
      const TaskGrid& grid = plan.grids[plan.tasks[id].grid];
      if (!grid.is_idle(plan.tasks[id].at)) names.insert(grid.name);
    }
    attending += static_cast<int>(names.count("layers.2.attention"));
    EXPECT_FALSE(names.contains("layers.2.attention") && names.contains("layers.2.qkv"));
  }
  EXPECT_EQ(attending, 12);
}

TEST(Memory, UnderCountersDoesNotGrowWithDepth) {
  const auto workspace = [](const char* layers) {
    return compile(tiny_model({{"num_hidden_layers", layers}}).graph, {{"signal", "counter"}}, kSmall)
        .memory.workspace_bytes;
  };
  EXPECT_LE(workspace("40"), workspace("8"));
}

TEST(Floor, CountsWeightsAndTheLiveCache) {
  const auto gigabytes = [](const char* preset, int batch, int context) {
    const Plan plan = compile(open_workload(preset).graph, {}, {.batch = batch, .context = context});
    return static_cast<double>(plan.floor_bytes()) / 1e9;
  };
  EXPECT_NEAR(gigabytes("llama-3.2-1b", 1, 4096), 2.61, 0.005);
  EXPECT_NEAR(gigabytes("qwen3-0.6b", 1, 128), 1.21, 0.005);
  EXPECT_NEAR(gigabytes("qwen3-8b", 8, 1024), 16.34, 0.005);
}

TEST(Compile, GivesTheSamePlanFromItsChosenOrChangedKnobs) {
  const Graph graph = tiny_model().graph;
  const Plan plan = compile(graph, {{"signal", "counter"}, {"o.signal", "data"}, {"page_kb", "32"}}, kSmall);
  for (const Knobs& knobs : {plan.chosen_knobs(), plan.changed_knobs()}) {
    const Plan again = compile(graph, knobs, kSmall);
    EXPECT_EQ(print_plan(again) + print_queues(again), print_plan(plan) + print_queues(plan));
  }
}

TEST(Knobs, MistakesAreNamed) {
  EXPECT_TRUE(refuses("no knob named 'sginal'", [] { one_layer({}, {{"sginal", "data"}}); }));
  EXPECT_TRUE(refuses("choose from: data, counter", [] { one_layer({}, {{"signal", "smoke"}}); }));
  EXPECT_TRUE(refuses("ring_pages cannot be '99'", [] { one_layer({}, {{"ring_pages", "99"}}); }));
  EXPECT_TRUE(refuses("whole number from 1 to 64", [] { one_layer({}, {{"attention.splits", "2x"}}); }));
}

}  // namespace
}  // namespace megaloom::test
