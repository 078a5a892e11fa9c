#include <numeric>
#include <random>

#include "profiler/timeline/fold.h"
#include "profiler/timeline/queries.h"
#include "profiler/trace/file.h"
#include "tests/support/traces.h"

namespace megaloom::test {
namespace {

using trace::State;
using trace::Timeline;

std::vector<trace::Cell> fold_whole(const Timeline& timeline, int worker, std::size_t width,
                                    const trace::Emphasis& emphasis) {
  std::vector<trace::Cell> cells(width);
  const auto length = static_cast<double>(timeline.end - timeline.start);
  timeline.tiles.fold(worker, {static_cast<double>(timeline.start), length / static_cast<double>(width)},
                      emphasis.tiles, cells);
  return cells;
}

TEST(LaneIndex, KeepsEveryStatesTimeAtAnyZoom) {
  const Timeline timeline(predicted_trace({{"scheduler", "hybrid"}}, 100));
  for (const std::size_t width : {1, 7, 100, 3000, 100'000}) {
    for (const int worker : {0, 5, 131}) {
      trace::Breakdown us{};
      for (const trace::Cell& cell : fold_whole(timeline, worker, width, timeline.everything)) {
        EXPECT_LT(std::reduce(cell.shares.begin(), cell.shares.end()), 1.001);
        for (std::size_t state = 0; state < cell.shares.size(); ++state) {
          us.at(state) += cell.shares.at(state) * static_cast<double>(timeline.end - timeline.start) /
                          static_cast<double>(width) / 1e3 / 100;
        }
      }
      for (std::size_t state = 0; state + 1 < us.size(); ++state)
        EXPECT_NEAR(us.at(state), timeline.analysis.workers[worker].at(state), 1e-3) << width;
    }
  }
}

TEST(LaneIndex, KeepsAShortMatchInSight) {
  const Timeline timeline(predicted_trace({}, 100));
  const trace::Emphasis emphasis = timeline.emphasize(trace::matching_operators(timeline.trace, "embed"));
  const auto worker = static_cast<int>(std::ranges::find(timeline.trace.spans, 0U, &trace::Span::task)->worker);
  EXPECT_EQ(timeline.trace.operators[fold_whole(timeline, worker, 1, timeline.everything)[0].vote.op].role, "head");
  EXPECT_EQ(timeline.trace.operators[fold_whole(timeline, worker, 1, emphasis)[0].vote.op].role, "embed");
}

TEST(LaneIndex, FindsTheSpanUnderAnyMoment) {
  const Timeline timeline(trace::load(fixture("measured.trace")));
  for (const trace::Span& span : timeline.trace.spans) {
    const auto worker = static_cast<int>(span.worker);
    const trace::Time last = span.picked_up + span.finished - 1;
    if (span.compute() > 0) {
      const auto hits = timeline.tiles.between(worker, last, last + 1);
      ASSERT_EQ(hits.size(), 1U);
      EXPECT_TRUE(hits[0].span == &span && hits[0].phase.state == State::kCompute);
    }
    const auto loads =
        timeline.loaders.between(worker, span.picked_up + span.load_start, span.picked_up + span.load_end);
    EXPECT_EQ(std::ranges::count(loads, &span, &trace::LaneIndex::Hit::span) > 0,
              timeline.trace.tasks[span.task].bytes > 0 && span.load_end > span.load_start);
  }
}

TEST(Timeline, CurvesAndRangesAgreeWithTheAnalysis) {
  const Timeline timeline(trace::load(fixture("measured.trace")));
  const trace::Analysis& analysis = timeline.analysis;
  const auto start = static_cast<double>(timeline.start);
  const auto end = static_cast<double>(timeline.end);
  EXPECT_NEAR(timeline.busy.mean(start, end) * analysis.span_us, analysis.total[0], 1e-6 * analysis.total[0]);
  EXPECT_NEAR(timeline.memory.mean(start, end) / timeline.trace.provenance.bytes_per_us,
              analysis.floor_us / analysis.span_us, 0.01);
  EXPECT_EQ(timeline.busy.mean(end + 1, end + 100), 0);

  const trace::Time middle = (timeline.start + timeline.end) / 2;
  const trace::RangeStatistics first = trace::range_statistics(timeline, timeline.start, middle);
  const trace::RangeStatistics second = trace::range_statistics(timeline, middle, timeline.end);
  for (std::size_t state = 0; state < analysis.total.size(); ++state)
    EXPECT_NEAR(first.states.at(state) + second.states.at(state), analysis.total.at(state), 1e-6);
}

TEST(Timeline, HasTheOperatorGraphWithItsEdgeMaps) {
  const Timeline timeline(predicted_trace({{"gate_up.signal", "counter"}}));
  const trace::Trace& trace = timeline.trace;
  const auto tensor =
      std::ranges::find(trace.event_tensors, "layers.0.qkv", &trace::EventTensor::name) - trace.event_tensors.begin();
  const trace::EventNode& node = timeline.graph.event_tensors.at(tensor);
  ASSERT_EQ(node.notifiers.size(), 1U);
  EXPECT_EQ(trace.operators[node.notifiers[0].op].name, "layers.0.qkv");
  EXPECT_TRUE(contains(node.notifiers[0].map, "i:+"));
  EXPECT_EQ(trace.operators[node.waiters.at(0).op].name, "layers.0.attention");
  EXPECT_EQ(std::reduce(timeline.graph.tasks.begin(), timeline.graph.tasks.end()), std::ssize(trace.tasks));
  EXPECT_EQ(trace.provenance.argument, "smollm2-135m");
  EXPECT_EQ(trace.provenance.layers, 2);
}

TEST(Timeline, ARoleMatchesWholeAndOtherTextInPart) {
  const trace::Trace trace = predicted_trace();
  const auto count = [&](const char* text) { return std::ranges::count(trace::matching_operators(trace, text), true); };
  EXPECT_EQ(count("O"), 2);
  EXPECT_EQ(count("layers.1."), 6);
  EXPECT_EQ(count("layers.1.down(3)"), 1);
  EXPECT_EQ(count(""), std::ssize(trace.operators));
  EXPECT_EQ(trace::layer_of({"layers.12.qkv"}), 12);
  EXPECT_EQ(trace::layer_of({"head2"}), std::nullopt);
}

TEST(Fold, GivesATypicalLayerThatOneStragglerDoesNotMove) {
  const auto attention_ns = [](const Timeline& timeline) {
    const trace::Span* span = trace::find_next(timeline, "attention", nullptr);
    EXPECT_TRUE(span->ready() >= timeline.start && span->end() <= timeline.end);
    return span->compute();
  };
  trace::Trace trace = trace::load(fixture("measured.trace"));
  const Timeline whole(trace);
  const trace::Folded folded = trace::fold_layers(whole).value_or(trace::Folded());
  ASSERT_EQ(folded.layers, 15);
  EXPECT_EQ(trace::find_contradiction(folded.timeline->trace), std::nullopt);
  const auto start_of = [&](const char* name) {
    return static_cast<double>(trace::start_of(whole, name, 0).value_or(0));
  };
  const double mean = (start_of("layers.15.o") - start_of("layers.1.o")) / 14;
  EXPECT_NEAR(static_cast<double>(folded.timeline->end - folded.timeline->start), mean, 0.03 * mean);

  for (trace::Span& span : trace.spans) {
    if (trace.operator_of(span).name == "layers.8.attention") span.inputs_ready = span.weight_wait = 0;
  }
  const trace::Folded disturbed = trace::fold_layers(Timeline(trace)).value_or(folded);
  EXPECT_NEAR(attention_ns(*disturbed.timeline), attention_ns(*folded.timeline), 100);
  EXPECT_FALSE(trace::fold_layers(Timeline(predicted_trace())).has_value()) << "two layers";
}

}  // namespace
}  // namespace megaloom::test
