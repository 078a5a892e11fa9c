#include <gtest/gtest.h>

#include "tuner/budget.h"
#include "tuner/traffic.h"

namespace megaloom::test {
namespace {

using Seconds = Budget::Seconds;

struct Pace {
  double load;
  double compile;
};

struct Played {
  double end = 0;
  std::vector<double> searches;
  std::vector<std::pair<double, double>> warnings;  ///< when, and of what end
};

/// A tune on one core. After its search come the trial that is under way, the baselines and the traced winner.
Played play(std::optional<Seconds> limit, const std::vector<double>& weights, Pace pace) {
  Budget budget(limit, weights);
  Played played;
  double& now = played.end;
  for (std::size_t shape = 0; shape < weights.size(); ++shape) {
    budget.begin_shape(Seconds(now));
    const double start = now += pace.load;
    while (budget.spent(Seconds(now)) < 1) {
      budget.note({.order = {Order::Kind::kTime}, .prepared_seconds = pace.compile}, Seconds(now += pace.compile));
      if (const auto end = budget.foretell_overrun()) played.warnings.emplace_back(now, end->count());
    }
    played.searches.push_back(now - start);
    now += 2 * pace.compile;
  }
  return played;
}

TEST(Budget, CoversLoadingAndTheFinalRounds) {
  const Played played = play(Seconds(200), {3, 1}, {.load = 10, .compile = 4});
  EXPECT_NEAR(played.end, 198, 2);
  EXPECT_TRUE(played.warnings.empty());
  EXPECT_GT(played.searches[0], 3 * played.searches[1]);
}

TEST(Budget, ThatCannotBeKeptIsSaidSoAfterTheFirstTrial) {
  for (const std::vector<double>& weights : {std::vector{1.0}, {1.0, 1.0, 1.0}}) {
    const Played played = play(Seconds(40), weights, {.load = 2, .compile = 25});
    ASSERT_EQ(played.warnings.size(), 1U);
    EXPECT_EQ(played.warnings[0].first, 27);
    EXPECT_GE(played.warnings[0].second, played.end);
    EXPECT_LT(played.warnings[0].second, 1.2 * played.end);
    EXPECT_EQ(played.searches[0], 50) << "it still tries something";
  }
}

TEST(Budget, WithNoLimitSearchesForAMinuteAfterTheFirstTrial) {
  EXPECT_EQ(play(std::nullopt, {1}, {.load = 30, .compile = 10}).searches[0], 70);
}

const std::vector<TimedBucket> kBuckets = {{1, 1000}, {4, 1000}, {64, 2000}};

std::vector<int64_t> steps_of(const std::vector<RecordedRequest>& requests, int sequences = 4) {
  std::vector<int64_t> steps;
  for (const BucketUse& use : play_traffic(requests, kBuckets, sequences, 64)) steps.push_back(use.steps);
  return steps;
}

TEST(Traffic, IsBatchedOnlyWhereRequestsOverlap) {
  using Steps = std::vector<int64_t>;
  EXPECT_EQ(steps_of({{"", 130, 101}}), (Steps{100, 1, 2})) << "64, 64 and 2 tokens of its prompt";
  EXPECT_EQ(steps_of({{"", 10, 101, 0}, {"", 10, 101, 1}}), (Steps{200, 0, 2}));
  EXPECT_EQ(steps_of({{"", 10, 101, 0}, {"", 10, 101, 0}}), (Steps{0, 100, 1}));
  EXPECT_EQ(steps_of({{"", 10, 101, 0}, {"", 10, 101, 0}}, 1), (Steps{200, 0, 2})) << "the second waits for the slot";
  // It arrives during the first one's 30th step of decoding, and its prefill gives that one a token too.
  EXPECT_EQ(steps_of({{"", 10, 101, 0}, {"", 10, 101, 0.0315}}), (Steps{30 + 31, 69, 2}));
}

TEST(Traffic, GivesEachBucketItsMeanContext) {
  EXPECT_DOUBLE_EQ(play_traffic({{"", 64, 100}}, kBuckets, 4, 64)[0].context, (65 + 163) / 2.0);
}

}  // namespace
}  // namespace megaloom::test
