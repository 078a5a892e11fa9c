#include "tuner/search/search.h"

#include <random>

#include "core/support/files.h"
#include "core/support/parallel.h"
#include "core/support/statistics.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

/// Spearman's, without ties.
double rank_correlation(const std::vector<double>& first, const std::vector<double>& second) {
  const auto rank = [](const std::vector<double>& all, double value) {
    return static_cast<double>(std::ranges::count_if(all, [&](double other) { return other < value; }));
  };
  const auto count = static_cast<double>(first.size());
  double squares = 0;
  for (std::size_t i = 0; i < first.size(); ++i)
    squares += std::pow(rank(first, first[i]) - rank(second, second[i]), 2);
  return 1 - 6 * squares / (count * (count * count - 1));
}

/// Most points of seven knobs of Qwen3-0.6B at context 512, measured on an H100.
class Sweep {
 public:
  Sweep() {
    const auto trials = Database(fixture("sweeps/qwen3-0.6b-h100.db"), Database::Mode::kRead).trials(1);
    points.resize(trials.size());
    parallel_for(std::ssize(trials), [&](int64_t index) {
      // A point is known by all that was varied, whatever the defaults were.
      Knobs knobs = trials[index].knobs;
      std::erase_if(knobs, [this](const auto& knob) { return !varied.contains(knob.first); });
      const Point& point = *space.find(knobs);
      points[index] = {point.changes, space.predicted_us(point), trials[index].scaled_us};
    });
    for (const Observation& point : points) times_[point.changes] = point.measured_us;
  }

  /// A point that the sweep lacks costs nothing and teaches nothing.
  [[nodiscard]] double trials_to_get_near_the_best(Search& search) {
    const double goal = 1.003 * std::ranges::min(points, {}, &Observation::measured_us).measured_us;
    for (int trials = 1;;) {
      const Point& point = *search.ask();
      if (!times_.contains(point.changes)) continue;
      if (times_.at(point.changes) <= goal) return trials;
      search.tell({point.changes, space.predicted_us(point), times_.at(point.changes)});
      ++trials;
    }
  }

  Workload workload = open_workload("qwen3-0.6b");
  Varied varied = {{"page_kb", {}},
                   {"attention.splits", {"1", "2", "4", "8"}},
                   {"pages_in_flight", {"1", "2", "3", "4"}},
                   {"placement", {}},
                   {"o.signal", {}},
                   {"gate_up.hold", {}},
                   {"head.waves", {}}};
  SearchSpace space = {workload.graph, {.context = 512}, {{"scheduler", "static"}}, varied, open_calibration("h100")};
  std::vector<Observation> points;

 private:
  std::map<Knobs, double> times_;
};

void expect_guided_search_to_beat_random(Sweep& sweep) {
  std::vector<double> guided;
  std::vector<double> random;
  for (unsigned seed = 0; seed < 20; ++seed) {
    guided.push_back(sweep.trials_to_get_near_the_best(*guided_search(sweep.space, {}, seed)));
    random.push_back(sweep.trials_to_get_near_the_best(*random_search(sweep.space, seed)));
  }
  fmt::print("trials to get within 0.3% of the best: guided {}, random {}\n", median(guided), median(random));
  EXPECT_LE(3 * median(guided), median(random));
}

void expect_the_model_to_predict_what_it_was_not_fitted_to(const Sweep& sweep) {
  constexpr int kFitted = 64;
  std::vector<Observation> points = sweep.points;
  std::ranges::shuffle(points, std::mt19937(0));
  const CostModel model({points.begin(), points.begin() + kFitted});
  const auto judge = [&](const char* name, const auto& estimate) {
    std::vector<double> measured;
    std::vector<double> estimated;
    std::vector<double> errors;
    for (const Observation& point : std::span(points).subspan(kFitted)) {
      errors.push_back(
          std::abs(estimated.emplace_back(estimate(point)) / measured.emplace_back(point.measured_us) - 1));
    }
    fmt::print("{}: median error {:.1f}%, rank correlation {:.2f}\n", name, 100 * median(errors),
               rank_correlation(measured, estimated));
    return std::pair(median(errors), rank_correlation(measured, estimated));
  };
  const auto alone = judge("the simulator alone", [](const Observation& point) { return point.predicted_us; });
  const auto fitted = judge("with its correction", [&](const Observation& point) {
    return std::exp(model.estimate(point.changes, point.predicted_us).log_us);
  });
  EXPECT_LT(fitted.first, std::min(0.1, alone.first));
  EXPECT_GT(fitted.second, 0.9);
}

// One test, since simulating the sweep is most of its time.
TEST(RecordedSweep, GuidedSearchBeatsRandomAndTheModelGeneralizes) {
  Sweep sweep;
  ASSERT_EQ(sweep.points.size(), 417);
  expect_guided_search_to_beat_random(sweep);
  expect_the_model_to_predict_what_it_was_not_fitted_to(sweep);
}

TEST(CostModel, KeepsFaithInLargeDifferencesAfterASmallOneWentTheWrongWay) {
  std::vector<Observation> trials = {{{}, 527, 438}};
  for (const char* knob : {"a", "b", "c", "d"}) trials.push_back({{{"pages_in_flight", "2"}, {knob, "on"}}, 504, 500});
  EXPECT_GT(std::exp(CostModel(trials).estimate({{"tiles", "wgmma"}}, 1210).log_us), 1.5 * 438);
}

struct SmallSpace : testing::Test {
  const Knobs& second_point(Search& search) {
    search.tell({search.ask()->changes, space.predicted_us(space.start()), space.predicted_us(space.start())});
    return search.ask()->changes;
  }

  Workload workload = tiny_model();
  SearchSpace space = {workload.graph,
                       {.workers = 8},
                       {},
                       {{"head.placement", {"spread"}}, {"o.placement", {"spread"}}, {"ring_pages", {"9", "10", "99"}}},
                       open_calibration("h100")};
};

TEST_F(SmallSpace, EveryStrategyOffersEachAllowedPointOnce) {
  for (const auto& search : {guided_search(space, {}, 1), random_search(space, 1), exhaustive_search(space)}) {
    std::multiset<Knobs> offered;
    while (const Point* point = search->ask()) offered.insert(point->changes);
    EXPECT_EQ(offered.size(), 12);
    EXPECT_EQ(std::set(offered.begin(), offered.end()).size(), 12);
  }
}

TEST_F(SmallSpace, TheLargestStallsKnobIsTriedFirst) {
  for (const char* knob : {"head.placement", "o.placement"}) {
    const auto search = guided_search(space, {}, 0);
    search->steer({{knob, 0.9}});
    EXPECT_EQ(second_point(*search), (Knobs{{knob, "spread"}}));
  }
}

TEST_F(SmallSpace, WhatItAllowsOfASimilarStudysWinnerIsTriedFirst) {
  const TemporaryFolder folder;
  Database database(folder / "db");
  const auto add_study = [&](const char* device, int batch, const Knobs& winner) {
    const StudyId id = database.open_study({.batch = batch, .context = 1, .device = device}, {}).id;
    database.add(id, {{winner, Verdict::kOk, "", {90}, winner}});
    database.set_winner(id, {winner, 90, 50}, {}, true);
  };
  add_study("another card", 1, {{"ring_pages", "9"}});
  add_study("this card", 64, {{"head.placement", "spread"}});
  add_study("this card", 2, {{"o.placement", "spread"}, {"ring_pages", "10"}, {"head.waves", "4"}});
  const WarmStart warm =
      warm_start(database, database.open_study({.batch = 1, .context = 1, .device = "this card"}, {}), 50);
  EXPECT_EQ(warm.winners.size(), 2);
  EXPECT_EQ(second_point(*guided_search(space, warm, 0)), (Knobs{{"o.placement", "spread"}, {"ring_pages", "10"}}));
}

}  // namespace
}  // namespace megaloom::test
