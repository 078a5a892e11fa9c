#include "db/database.h"

#include <thread>

#include "core/support/files.h"
#include "db/updates.h"
#include "tests/support/support.h"

namespace megaloom::test {
namespace {

const Study kStudy = {"0123456789abcdef", 1, 128, "H100, 132 SMs", "NVRTC 13.0", "0.1.0", Source::kPredicted};

TEST(Database, KeepsTrialsAndUsersTextAsTheyWere) {
  const TemporaryFolder folder;
  const Trial good = {{{"signal", "data"}}, Verdict::kOk, "", {1.5, 0.1 + 0.2}};
  const Trial bad = {{{"a'b\"", "');DROP TABLE trials;--"}}, Verdict::kHang, "it's stuck"};
  {
    Database database(folder / "it's.db");
    for (const Trial& trial : {good, bad, good}) database.add(database.open_study(kStudy, {"x'); --"}).id, {trial});
  }
  Database database(folder / "it's.db");
  const std::vector<Trial> trials = database.trials(database.open_study(kStudy, {"renamed"}).id);
  ASSERT_EQ(trials.size(), 2);
  EXPECT_EQ(trials[0].samples_us, good.samples_us);
  EXPECT_EQ(std::tie(trials[1].knobs, trials[1].verdict, trials[1].detail),
            std::tie(bad.knobs, bad.verdict, bad.detail));
}

TEST(Database, KeepsPredictionsAndOtherCardsApart) {
  const TemporaryFolder folder;
  Database database(folder / "db");
  Study measured = kStudy;
  measured.source = Source::kMeasured;
  Study elsewhere = kStudy;
  elsewhere.device = "H200, 132 SMs";
  database.add(database.open_study(kStudy, {}).id, {{{}, Verdict::kOk, "", {1}}});
  for (const Study& other : {measured, elsewhere})
    EXPECT_TRUE(database.trials(database.open_study(other, {}).id).empty());
}

TEST(Database, RefusesOtherFilesUntouched) {
  const TemporaryFolder folder;
  write_file(folder / "text", "These are somebody's notes, and long enough to be mistaken for a header.");
  sqlite::Connection(folder / "foreign").script("CREATE TABLE notes (text)");
  const Database current(folder / "newer");
  sqlite::Connection(folder / "newer").script("PRAGMA user_version = 999");
  const Database other(folder / "older");
  sqlite::Connection(folder / "older").script("PRAGMA user_version = 1");
  const std::map<std::string, std::string> reasons = {{"text", "not a database"},
                                                      {"foreign", "belongs to another program"},
                                                      {"newer", "schema version 999"},
                                                      {"older", "schema version 1 "}};
  for (const auto& reason : reasons) {
    const auto before = read_file(folder / reason.first);
    EXPECT_TRUE(refuses(reason.second, [&] { const Database database(folder / reason.first); }));
    EXPECT_EQ(read_file(folder / reason.first), before);
  }
}

TEST(Database, TakesEightWritersAndAReaderOnANewFile) {
  const TemporaryFolder folder;
  {
    std::vector<std::jthread> users;
    users.reserve(9);
    for (int user = 0; user < 9; ++user) {
      users.emplace_back([&folder, user] {
        Database database(folder / "db");
        const StudyId study = database.open_study(kStudy, {}).id;
        for (int i = 0; i < 5; ++i) {
          if (user < 8) database.add(study, {{{{"id", std::to_string(user * 5 + i)}}, Verdict::kOk, "", {1}}});
          database.trials(study);
        }
      });
    }
  }
  Database database(folder / "db");
  EXPECT_EQ(database.trials(database.open_study(kStudy, {}).id).size(), 40);
}

TEST(Database, OpensAReleasedFileAndReadingLeavesItAlone) {
  const TemporaryFolder folder;
  std::filesystem::copy(fixture("formats/v2.db"), folder / "db");
  const auto before = read_file(folder / "db");
  for (const Database::Mode mode : {Database::Mode::kRead, Database::Mode::kWrite}) {
    EXPECT_EQ(read_file(folder / "db"), before);
    Database database(folder / "db", mode);
    const std::vector<Trial> trials = database.trials(1);
    ASSERT_EQ(trials.size(), 3);
    EXPECT_EQ(trials[0].knobs.at("launch"), "megakernel");
    EXPECT_GT(trials[0].samples_us.at(0), 0);
    EXPECT_EQ(database.best(1, 9).size(), 3);
    EXPECT_EQ(database.trial(database.study(1).winner).study, 1);
  }
}

TEST(Database, MigratesVersionTwoOnlyToWriteToIt) {
  const TemporaryFolder folder;
  const auto version = [&](const char* name) {
    return sqlite::Connection(folder / name).integer("PRAGMA user_version");
  };
  for (const char* name : {"ours", "theirs"}) std::filesystem::copy(fixture("formats/v2.db"), folder / name);
  std::filesystem::copy(fixture("formats/v3.db"), folder / "quantized");
  Database old(folder / "theirs", Database::Mode::kRead);
  EXPECT_EQ(old.study(1).origin.precision, Precision());
  EXPECT_EQ(Database(folder / "new").merge(old), 3);
  EXPECT_EQ(read_file(folder / "theirs"), read_file(fixture("formats/v2.db")));

  Database reader(folder / "ours", Database::Mode::kRead);
  Database quantized(folder / "quantized", Database::Mode::kRead);
  EXPECT_EQ(Database(folder / "ours").merge(quantized), 2);
  EXPECT_EQ(version("ours"), version("new"));
  EXPECT_EQ(reader.study(1).origin.precision, Precision());
  EXPECT_EQ(reader.winner_trace(1), old.winner_trace(1));
  EXPECT_EQ(reader.study(2).origin.precision, (Precision{"int4", "fp8"}));
}

TEST(Database, IsMigratedOnceByWritersThatStartTogether) {
  const TemporaryFolder folder;
  std::filesystem::copy(fixture("formats/v2.db"), folder / "db");
  {
    std::vector<std::jthread> users(6);
    for (std::jthread& user : users) user = std::jthread([&] { Database(folder / "db").open_study(kStudy, {}); });
  }
  EXPECT_EQ(Database(folder / "db").studies().size(), 2);
}

TEST(Database, MergesOntoItsOwnScaleAndKeepsPredictionsApart) {
  const TemporaryFolder folder;
  Database ours(folder / "ours");
  Database theirs(folder / "theirs");
  Study measured = kStudy;
  measured.source = Source::kMeasured;
  ours.add(ours.open_study(measured, {}).id, {{{}, Verdict::kOk, "", {100}}});
  theirs.add(theirs.open_study(kStudy, {}).id, {{{}, Verdict::kOk, "", {1}}});
  theirs.add(theirs.open_study(measured, {}).id,
             {{{}, Verdict::kOk, "", {200}}, {{{"a", "b"}}, Verdict::kOk, "", {180}}});
  EXPECT_EQ(ours.merge(theirs), 2);
  EXPECT_EQ(ours.merge(theirs), 0);
  EXPECT_EQ(ours.best(1, 1).at(0).scaled_us, 90);
}

TEST(Database, KeepsADraftLengthForEachDrafterThroughMergesAndUpdates) {
  const TemporaryFolder folder;
  std::filesystem::copy(fixture("formats/v3.db"), folder / "ours");
  EXPECT_TRUE(Database(folder / "ours", Database::Mode::kRead).study(1).draft_lengths.empty());
  Database ours(folder / "ours");
  Database theirs(folder / "theirs");
  DatabaseFollower follower(folder / "theirs");
  const StudyId study = ours.open_study(kStudy, {}).id;
  ours.set_draft_lengths(study, {{"a", 1}, {"b", 2}});
  theirs.set_draft_lengths(theirs.open_study(kStudy, {}).id, {{"b", 3}, {"c", 4}});
  ours.merge(theirs);
  EXPECT_EQ(ours.study(study).draft_lengths, (DraftLengths{{"a", 1}, {"b", 2}, {"c", 4}}));
  for (const StudyUpdate& update : follower.updates()) apply_update(ours, update);
  EXPECT_EQ(ours.study(study).draft_lengths, (DraftLengths{{"a", 1}, {"b", 3}, {"c", 4}}));

  EXPECT_EQ(Database(fixture("formats/v4.db"), Database::Mode::kRead).study(1).draft_lengths.begin()->second, 2);
  sqlite::Connection(folder / "ours").script(R"(UPDATE studies SET draft_tokens = '{"a": 99}')");
  EXPECT_TRUE(refuses("draft_tokens of study 1", [&] { ours.studies(); }));
}

TEST(Database, FollowsACopyOfItselfThroughNewTrialsFailuresAndWinners) {
  const TemporaryFolder folder;
  const auto trial = [](const char* value, double time) { return Trial{{{"knob", value}}, Verdict::kOk, "", {time}}; };
  Database home(folder / "home");
  const StudyId study = home.open_study(kStudy, {}).id;
  home.add(study, {trial("a", 10)});
  home.set_winner(study, {{{"knob", "a"}}, 10, 1, "a's trace"}, {}, true);
  home.copy_to(folder / "away");
  DatabaseFollower follower(folder / "away");
  const auto catch_up = [&] {
    for (const StudyUpdate& update : follower.updates()) apply_update(home, update);
  };
  EXPECT_TRUE(follower.updates().empty());

  Database away(folder / "away");
  away.overturn(study, {{"knob", "a"}}, Verdict::kFault, "it broke");
  catch_up();
  EXPECT_EQ(home.trial(1).detail, "it broke");
  EXPECT_EQ(home.study(study).winner, 0);
  away.add(study, {trial("b", 12), trial("a", 11)}, Database::Conflict::kReplaceFailed);
  away.set_winner(study, {{{"knob", "b"}}, 12, 1, "b's trace"}, {}, true);
  catch_up();
  EXPECT_EQ(home.trial(1).scaled_us, 11);
  EXPECT_EQ(home.study(study).winner, 2);
  EXPECT_EQ(home.winner_trace(study), "b's trace");
}

}  // namespace
}  // namespace megaloom::test
