#include "core/compile.h"
#include "profiler/measure/advice.h"
#include "profiler/measure/profile.h"
#include "profiler/simulator/simulator.h"
#include "profiler/trace/file.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

TEST(WhatIf, RepeatsAMeasuredStepOperatorByOperator) {
  const trace::Trace measured = trace::load(fixture("measured.trace"));
  const Workload workload = workload_of(measured.provenance);
  const WhatIf what_if(measured, workload, target_of(measured, workload));
  const trace::Trace predicted = what_if.predict(what_if.plan());
  EXPECT_EQ(predicted.provenance.source, Source::kPredicted);
  const trace::Analysis before = trace::analyze(measured);
  EXPECT_NEAR(trace::analyze(predicted).span_us, before.span_us, 0.03 * before.span_us);
  for (const auto& [role, measured_us, predicted_us] : trace::compare(before, trace::analyze(predicted)))
    EXPECT_NEAR(predicted_us, measured_us, 0.04 * before.span_us) << role;
}

/// A GPU that the calibration gets wrong: attention is quicker, and hops are slower.
struct OtherGpu : testing::Test {
  OtherGpu() {
    for (double& rate : truth.tiles.at("attention")) rate /= 3;
    truth.in_data_hop += 400;
    truth.counter_hop += 400;
  }

  [[nodiscard]] trace::Trace measure(const Knobs& knobs) const {
    const Plan plan = compile(workload.graph, knobs, {.context = 512});
    trace::Trace trace = trace::outline(plan);
    trace.add_step(simulate(plan, truth), 0);
    return with_provenance(trace, {.source = Source::kMeasured, .device = "H200", .bytes_per_us = 4.6e6}, workload);
  }
  [[nodiscard]] double span_us(const Knobs& knobs) const { return trace::analyze(measure(knobs)).span_us; }

  Workload workload = open_workload("qwen3-0.6b").cut(6);
  Calibration truth = open_calibration("h200");
};

TEST_F(OtherGpu, ItsTraceTeachesTheSimulatorItsCosts) {
  const trace::Trace start = measure({{"page_kb", "16"}});
  const WhatIf what_if(start, workload, target_of(start, workload));
  // Hops depend on memory's queue, which depends on them, so the corrections only approach the trace.
  EXPECT_NEAR(what_if.span_us(what_if.plan()) / trace::analyze(start).span_us, 1, 0.005);
  for (const Knobs& edit : {Knobs{{"signal", "counter"}}, {{"page_kb", "32"}}, {{"fusion", "off"}}}) {
    const Plan plan = what_if.plan_with(edit);
    const double true_us = span_us(plan.changed_knobs());
    EXPECT_NEAR(what_if.span_us(plan), true_us, 0.04 * true_us) << to_text(edit);
  }
}

TEST_F(OtherGpu, TheFirstAdviceRecoversMostOfEachMistake) {
  for (const Knobs& mistake : {Knobs{{"signal", "counter"}},
                               {{"fusion", "off"}},
                               {{"ring_pages", "1"}},
                               {{"o.signal", "counter"}, {"down.signal", "counter"}, {"qkv.signal", "counter"}}}) {
    const trace::Trace start = measure(mistake);
    const std::vector<Advice> advice = advise(WhatIf(start, workload, target_of(start, workload)));
    ASSERT_FALSE(advice.empty()) << to_text(mistake);
    const trace::Analysis analysis = trace::analyze(start);
    EXPECT_GT(analysis.span_us - span_us(advice[0].changes), 0.8 * (analysis.span_us - span_us({})))
        << to_text(mistake);
    EXPECT_TRUE(std::ranges::any_of(analysis.causes, [&](const trace::Cause& cause) {
      return advice_for(advice, cause) == advice.data();
    })) << to_text(mistake);
  }
}

TEST_F(OtherGpu, AnEditKeepsTheOtherKnobsWhereItCan) {
  const trace::Trace start = measure({{"scheduler", "dynamic"}, {"early_push", "off"}, {"o.waves", "2"}});
  const WhatIf what_if(start, workload, target_of(start, workload));
  EXPECT_EQ(what_if.plan_with({{"scheduler", "static"}}).changed_knobs(), (Knobs{{"o.waves", "2"}}));
  EXPECT_TRUE(
      refuses("ring_pages cannot be '99'", [&] { static_cast<void>(what_if.plan_with({{"ring_pages", "99"}})); }));
}

}  // namespace
}  // namespace megaloom::test
