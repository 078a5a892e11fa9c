#include "db/effects.h"

#include <gtest/gtest.h>

namespace megaloom::test {
namespace {

TEST(KnobEffects, DoNotCreditAKnobWithTheGainOfAnother) {
  const auto timed = [](const Knobs& changes, double time) { return Trial{.changes = changes, .scaled_us = time}; };
  const std::vector<KnobEffect> effects = knob_effects({timed({}, 100),
                                                        timed({{"good", "1"}}, 50),
                                                        timed({{"good", "1"}, {"bad", "1"}}, 55),
                                                        {.verdict = Verdict::kHang, .changes = {{"broken", "1"}}}});
  ASSERT_EQ(effects.size(), 3U);
  EXPECT_EQ(effects[0].knob, "good");
  EXPECT_EQ(effects[0].change, -0.5);
  EXPECT_EQ(std::tie(effects[0].trials, effects[0].pairs, effects[0].best_us), std::tuple(2, 1, 50));
  EXPECT_NEAR(effects[1].change.value_or(0), 0.1, 1e-9);
  EXPECT_EQ(effects[2].change, std::nullopt);
  EXPECT_EQ(effects[2].failed, 1);
}

TEST(KnobEffects, FindTheLargestWithoutAnExactPair) {
  const auto timed = [](const Knobs& changes, double time) { return Trial{.changes = changes, .scaled_us = time}; };
  const std::vector<KnobEffect> effects =
      knob_effects({timed({{"pinned", "1"}}, 100), timed({{"pinned", "1"}, {"a", "1"}}, 98),
                    timed({{"pinned", "1"}, {"b", "1"}}, 110),
                    timed({{"pinned", "1"}, {"a", "1"}, {"b", "1"}, {"large", "1"}}, 100 * 0.98 * 1.1 * 0.8)});
  ASSERT_EQ(effects.size(), 4U);
  EXPECT_EQ(std::tie(effects[0].knob, effects[0].pairs), std::tuple("large", 0));
  EXPECT_NEAR(effects[0].change.value_or(0), -0.2, 0.002);
  EXPECT_EQ(effects[3].knob, "pinned");
  EXPECT_EQ(effects[3].change, std::nullopt) << "nothing says what the time would be without it";
}

}  // namespace
}  // namespace megaloom::test
