#include "tuner/draft_lengths.h"

#include "tests/support/recordings.h"

namespace megaloom::test {
namespace {

using nlohmann::json;

TEST(DraftTimes, TheBestLengthFollowsTheCostsAndTheAcceptance) {
  DraftTimes times;
  for (int drafts = 1; drafts <= abi::kMostDrafts; ++drafts) times.rounds.push_back({drafts, 1000, 100.0 * drafts});
  const auto best_at = [&](double acceptance) {
    times.acceptance = acceptance;
    return times.best().drafts;
  };
  EXPECT_EQ(best_at(0), 1);
  EXPECT_EQ(best_at(1), 7);
  EXPECT_EQ(best_at(0.5), 2);
  EXPECT_DOUBLE_EQ(times.per_token_us(times.best()), 1200 / 1.75);
  times.rounds[6].check_us = 2000;  // as if its rows needed other tiles
  EXPECT_EQ(best_at(1), 6);
}

struct TunedDrafts : Replayed {
  [[nodiscard]] json predict(const std::string& command, const Arguments& more) const {
    Arguments all = {command, model, "--target", "h100", "--db", database, "--context", "4"};
    if (command == "tune") all.insert(all.end(), {"--trials", "1"});
    all.insert(all.end(), more.begin(), more.end());
    return json_of(all);
  }
  [[nodiscard]] json round_of(const Arguments& draft) const { return predict("bench", draft)["results"][0]["round"]; }
};

TEST_F(TunedDrafts, AreStoredForTheirDrafterAndTakenUnlessTheFlagIsGiven) {
  const json report = predict("tune", {"--draft", "ngram", "--draft-acceptance", "0"});
  const json& lengths = report["draft_lengths"][0];
  EXPECT_EQ(lengths["assumed_acceptance"], 0);
  EXPECT_EQ(lengths["draft_tokens"], 1);
  ASSERT_EQ(lengths["rounds"].size(), 3) << "the context has no room for more";
  EXPECT_EQ(report["best"][1]["batch"], 2) << "the check's batch is tuned too";

  EXPECT_EQ(round_of({"--draft", "ngram"}), lengths["rounds"][0]);
  EXPECT_EQ(round_of({"--draft", "ngram", "--draft-tokens", "2"}), lengths["rounds"][1]);
  EXPECT_EQ(round_of({"--draft", model})["drafts"], 3);

  const json pinned = predict("tune", {"--draft", model, "--draft-tokens", "1"})["draft_lengths"][0]["rounds"];
  ASSERT_EQ(pinned.size(), 1);
  EXPECT_GT(pinned[0]["drafting_us"], 0);
  EXPECT_EQ(round_of({"--draft", model}), pinned[0]);
}

}  // namespace
}  // namespace megaloom::test
