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

}  // namespace
}  // namespace megaloom::test
