#include "profiler/trace/analysis.h"

#include <numeric>

#include "codegen/emit.h"
#include "codegen/host_compiler.h"
#include "core/compile.h"
#include "core/ir/print.h"
#include "emulator/emulated_device.h"
#include "profiler/simulator/simulator.h"
#include "profiler/trace/file.h"
#include "profiler/trace/trace.h"
#include "tests/support/traces.h"

namespace megaloom::test {
namespace {

using trace::Analysis;
using trace::State;
using trace::Trace;

void expect_everything_adds_up(const Trace& trace, double slack_of_causes) {
  const Analysis analysis = trace::analyze(trace);
  EXPECT_NEAR(std::reduce(analysis.total.begin(), analysis.total.end()), trace.workers * analysis.span_us, 1e-6);
  for (const trace::Breakdown& worker : analysis.workers) EXPECT_GT(std::ranges::min(worker), -1e-9);
  EXPECT_NEAR(analysis.critical_path_us, analysis.span_us, 1e-6);
  double over_floor = 0;
  for (const trace::Cause& cause : analysis.causes) over_floor += cause.over_floor_us;
  EXPECT_NEAR(over_floor, analysis.span_us - analysis.floor_us, slack_of_causes * analysis.span_us);
  EXPECT_EQ(analysis.early_spans, 0);
}

TEST(Analysis, AccountsForEveryMicrosecond) {
  for (const Knobs& knobs : {Knobs{}, {{"launch", "barriers"}}, {{"fusion", "off"}, {"ring_pages", "2"}}}) {
    expect_everything_adds_up(predicted_trace(knobs, 3), 0.01);
  }
  expect_everything_adds_up(trace::load(fixture("../../docs/sample.trace")), 0.01);
}

TEST(Analysis, OfAHandMadeStep) {
  Trace trace = {.provenance = {.bytes_per_us = 1000},
                 .knobs = {{"a.signal", "counter"}},
                 .workers = 3,
                 .operators = {{"a", "a", "", 1}, {"b", "b", "", 1}},
                 .event_tensors = {{"a"}},
                 .events = {{}},
                 .tasks = {{0, 0, {0}, 0, 0, 1}, {0, 0, {1}, 1, 0, 1}, {0, 1, {0}, 2, 1, 0}},
                 .links = {0, 0, 0}};
  trace.add_step(
      {{0, 0, 0, 0, 0, 1000, 1000}, {500, 1, 1, 0, 0, 2500, 2500}, {1000, 2, 0, 6000, 7000, 8000, 9000, 1000}}, 0);
  ASSERT_EQ(trace::find_contradiction(trace), std::nullopt);
  const Analysis analysis = trace::analyze(trace);
  const trace::Breakdown expected = {4.5, 6, 1, 1.5, 0, 17};
  for (std::size_t state = 0; state < expected.size(); ++state)
    EXPECT_NEAR(analysis.total[state], expected[state], 1e-9);
  EXPECT_EQ(analysis.causes[0].title(), "a -> b: hop");
  EXPECT_EQ(analysis.causes[0].knob, "a.signal");
  EXPECT_NEAR(analysis.causes[0].over_floor_us, 4, 1e-9);
  EXPECT_EQ(analysis.causes[1].worst_task, "a(1)");
  EXPECT_NEAR(analysis.operators[0].imbalance_us, 1, 1e-9);
  EXPECT_NEAR(analysis.operators[1].signal_us, 4, 1e-9);
}

TEST(Analysis, PutsAPlantedDelayOnTheCriticalPathAndFirst) {
  const Plan plan = compile(open_workload("llama-3.2-1b").cut(4).graph, {}, {.context = 128});
  for (const TaskId victim : {700, 1111, 1500}) {
    Trace trace = trace::outline(plan);
    trace.provenance.bytes_per_us = 3.2e6;
    const int grid = plan.tasks[victim].grid;
    OperatorCosts slowed(std::ranges::count(plan.tasks, grid, &Task::grid));
    slowed[victim - (std::ranges::find(plan.tasks, grid, &Task::grid) - plan.tasks.begin())].work = 1000;
    trace.add_step(simulate(plan, open_calibration("h100"), {{{plan.grids[grid].name, slowed}}}), 0);
    trace::for_each_step(trace, [&](const trace::StepView& view) {
      const auto length = [](const trace::Segment& segment) { return segment.end - segment.start; };
      EXPECT_EQ(std::ranges::max(trace::critical_path(view), {}, length).span->task, victim);
    });
    const trace::Cause first = trace::analyze(trace).causes.at(0);
    EXPECT_EQ(first.state, State::kCompute);
    EXPECT_EQ(first.worst_task, task_name(plan, victim));
    EXPECT_GT(first.over_floor_us, 180);
  }
}

TEST(Analysis, DifferencesByRoleSumToThatOfTheSpan) {
  const Analysis before = trace::analyze(predicted_trace());
  const Analysis after = trace::analyze(predicted_trace({{"attention.splits", "2"}}));
  double change = 0;
  for (const auto& [role, before_us, after_us] : trace::compare(before, after)) {
    change += after_us - before_us;
    EXPECT_EQ(before_us == 0, role.starts_with("attention_")) << role;
  }
  EXPECT_NEAR(change, after.span_us - before.span_us, 1e-6);
}

// The emulator's clock only orders things, which is what these check. It carries into its high half during the step.
TEST(Tracing, ChangesNoBitAndRespectsCauseAndEffect) {
  const Workload workload = tiny_model();
  const Plan plan = compile(workload.graph, {{"signal", "counter"}}, {.workers = 4});
  const int tasks = static_cast<int>(plan.tasks.size());
  const auto device = emulator::make_device();
  const TracedRun traced =
      run_traced(*device, workload, plan, compile_for_emulator(emit_source(plan, true)).image, tasks);
  ASSERT_EQ(trace::find_contradiction(traced.trace), std::nullopt);
  EXPECT_EQ(traced.trace.spans.size(), tasks);
  EXPECT_EQ(traced.trace.dropped, 0);
  trace::for_each_step(traced.trace, [](const trace::StepView& view) {
    for (const trace::Span& span : view.spans()) {
      const std::optional<trace::Blocker> blocker = view.blocker(span);
      EXPECT_GT(span.ready(), blocker ? blocker->producer->picked_up + blocker->producer->finished : -1);
    }
  });

  const Kernel plain = build_for_emulator(plan);
  Residence residence(*device, plain, *workload.weights, {1, 2});
  Session session(residence, workload.graph, plain);
  for (const int position : {0, 1}) session.step(std::vector<Row>{{0, position, 5 + position}});
  EXPECT_EQ(session.logits(0), traced.logits);
}

TEST(Tracing, ShowsThatIdleSplitsOfAttentionArePassedOver) {
  const Workload workload = tiny_model();
  const Plan plan = compile(workload.graph, {}, {.workers = 4});
  ASSERT_EQ(std::ranges::count(plan.grids, "attention_splits", &TaskGrid::role), 2);
  const std::string image = compile_for_emulator(emit_source(plan, true)).image;
  const int tasks = static_cast<int>(plan.tasks.size());
  const Trace trace = run_traced(*emulator::make_device(), workload, plan, image, tasks).trace;
  const auto spans_of = [&](const char* name) {
    return std::ranges::count(trace.spans, name,
                              [&](const trace::Span& span) { return plan.grids[plan.tasks[span.task].grid].name; });
  };
  // Not the first layer's: a loader fetches its first two tasks before it knows the lengths.
  EXPECT_EQ(spans_of("layers.1.attention_splits"), 0);
  EXPECT_GT(spans_of("layers.1.attention"), 0);
}

TEST(Tracing, CountsWhatDoesNotFit) {
  const Workload workload = tiny_model();
  const Plan plan = compile(workload.graph, {{"signal", "counter"}}, {.workers = 4});
  const std::string image = compile_for_emulator(emit_source(plan, true)).image;
  const Trace trace = run_traced(*emulator::make_device(), workload, plan, image, 10).trace;
  ASSERT_EQ(trace::find_contradiction(trace), std::nullopt);
  EXPECT_EQ(trace.spans.size(), 10);
  EXPECT_EQ(trace.dropped, plan.tasks.size() - 10);
  EXPECT_GT(trace::analyze(trace).span_us, 0);
}

}  // namespace
}  // namespace megaloom::test
