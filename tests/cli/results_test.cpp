#include <set>

#include "profiler/trace/file.h"
#include "tests/support/recordings.h"

namespace megaloom::test {
namespace {

using nlohmann::json;

struct Results : Replayed {
  Results() {
    record([](Trial& trial) { trial.samples_us = {trial.changes.empty() ? 100.0 : 110.0}; });
    json_of(tune({"--trials", "4"}));
  }

  /// Of a check while the winner behaves so.
  Finished check(Verdict verdict, const std::vector<double>& samples) {
    record([&](Trial& trial) { trial = {trial.knobs, verdict, "<planted>", samples, trial.changes}; });
    return run_megaloom({"check", "--db", database, "--replay", recording, "--junit", folder / "junit", "--markdown",
                         folder / "summary"});
  }
  [[nodiscard]] std::string file(const char* name) const { return read_file(folder / name).value_or(""); }
};

TEST_F(Results, CheckGivesEachOutcomeItsExitCode) {
  EXPECT_EQ(check(Verdict::kOk, {102}).exit_code, 0);
  EXPECT_TRUE(contains(file("junit"), R"(tests="1" failures="0" errors="0" skipped="0")"));
  EXPECT_EQ(check(Verdict::kOk, {104}).exit_code, 4);
  EXPECT_TRUE(
      contains(file("summary"),
               R"(\<b\>it's \| a=model.json at batch 1, context 128 (study 1) | **slower** | 104.0 us predicted)"));
  EXPECT_EQ(check(Verdict::kOk, {100, 101, 130, 150, 190}).exit_code, 5);
  EXPECT_EQ(check(Verdict::kFault, {1}).exit_code, 1);
  EXPECT_EQ(check(Verdict::kWrongResult, {1}).exit_code, 3);
  EXPECT_TRUE(contains(file("junit"), R"(<failure message="wrong: wrong_result: &#60;planted&#62;">)"));
}

TEST_F(Results, CheckTimesTheStoredKnobsAfterADefaultHasMoved) {
  sqlite::Connection(database).script(
      "UPDATE trials SET knobs = json_set(knobs, '$.ring_pages', '4', '$.retired', 'on') WHERE changes = '{}'");
  const json checked = json::parse(run_megaloom({"check", "--db", database, "--replay", recording, "--json"}).output);
  EXPECT_EQ(checked["checks"][0]["median_us"], 110);
}

TEST_F(Results, CheckFindsAModelThatHasMovedAndNoticesOneThatHasChanged) {
  std::filesystem::copy(model, folder / "moved.json");
  write_file(model, tiny_config({{"vocab_size", "300"}}));
  EXPECT_TRUE(contains(check(Verdict::kOk, {100}).errors, "is no longer the model that study 1 tuned"));
  EXPECT_EQ(json_of({"check", folder / "moved.json", "--db", database, "--replay", recording})["checks"][0]["outcome"],
            "passed");
}

TEST_F(Results, APrecisionReachesTheStudyItsTraceAndItsCheck) {
  const std::string own = folder / "quantized.db";
  const json tuned = json_of(
      {"tune", model, "--quantize", "int4", "--kv-cache", "fp8", "--target", "h100", "--trials", "1", "--db", own});
  const std::string label = model + " (int4 weights, fp8 KV cache)";
  EXPECT_EQ(tuned["workload"], label);
  EXPECT_TRUE(contains(tuned["best"][0]["replay"], " --quantize int4 --kv-cache fp8 "));

  const json trial = json_of({"results", "--db", own, "--trace", folder / "winner"})["trials"][0];
  EXPECT_EQ(trial["workload"], label);
  EXPECT_EQ(trial["quantize"], "int4");
  EXPECT_EQ(trial["kv_cache"], "fp8");
  const trace::Provenance origin = trace::load(folder / "winner").provenance;
  EXPECT_EQ(origin.workload, label);
  EXPECT_EQ(origin.precision, (Precision{"int4", "fp8"}));
  EXPECT_EQ(json_of({"check", "--db", own, "--target", "h100"})["checks"][0]["outcome"], "passed");
}

TEST_F(Results, NoCommandLetsAPredictionPassForAMeasurement) {
  for (const Arguments& flags : {Arguments{}, {"--json"}, {"--csv"}, {"--t4"}, {"--html", "-"}, {"--compare", "1,2"}}) {
    Arguments arguments = {"results", "--db", database};
    arguments.insert(arguments.end(), flags.begin(), flags.end());
    std::string output = run_megaloom(arguments).output;
    output.erase(0, output.find("</style>") == std::string::npos ? 0 : output.find("</style>"));
    EXPECT_TRUE(contains(output, "predicted"));
    EXPECT_FALSE(contains(output, "measured"));
    EXPECT_FALSE(contains(output, R"("time")"));
  }
  sqlite::Connection(database).script("UPDATE studies SET source = 'measured'");
  const Finished finished = check(Verdict::kOk, {100});
  EXPECT_EQ(finished.exit_code, 2);
  EXPECT_TRUE(contains(finished.errors, "has no winner that was predicted"));
  json_of(tune({"--trials", "1"}));
  EXPECT_EQ(json_of({"results", "--db", database, "--compare", "1,5"})["ratio"], nullptr);
}

TEST_F(Results, ShowTokensPerSecondBesideMicroseconds) {
  EXPECT_TRUE(contains(run_megaloom({"results", "--db", database}).output, "100.0 us predicted (10000 tokens/s)"));
  EXPECT_TRUE(contains(run_megaloom({"results", "--db", database, "--html", "-"}).output, "100.0 (10000 tokens/s)"));
}

TEST_F(Results, ListsMergesAndExports) {
  const json trials = json_of({"results", "--db", folder / "merged", "--merge", database, "--html", folder / "html",
                               "--t4", folder / "t4", "--trace", folder / "trace"})["trials"];
  ASSERT_EQ(trials.size(), 4);
  EXPECT_EQ(std::ranges::count_if(trials, [](const json& trial) { return trial["winner"] == true; }), 1);
  EXPECT_EQ(json::parse(file("t4"))["results"][0]["invalidity"], "correct");
  EXPECT_EQ(trace::load(folder / "trace").workers, 132);
  EXPECT_FALSE(contains(file("html"), "<b>it"));
  for (const char* part : {"Convergence", "A step of the winner", "<circle"}) EXPECT_TRUE(contains(file("html"), part));
  EXPECT_FALSE(contains(file("html"), "http")) << "it needs no other file";
}

TEST_F(Results, LeaveAMissingForeignOrNewerFileAlone) {
  sqlite::Connection(database).script("PRAGMA user_version = 999");
  for (const std::string& path : {database, model, (folder / "missing").string()}) {
    const auto before = read_file(path);
    for (const Arguments& arguments : {Arguments{"results", "--db", path},
                                       {"check", "--db", path, "--target", "h100"},
                                       {"results", "--db", folder / "new", "--merge", path}}) {
      EXPECT_EQ(run_megaloom(arguments).exit_code, 2);
    }
    EXPECT_EQ(read_file(path), before);
  }
  EXPECT_FALSE(std::filesystem::exists(folder / "new"));
}

TEST_F(Results, NameTheVersionAndTheToolchain) {
  const Study key = Database(database).study(1).key;
  EXPECT_TRUE(
      contains(run_megaloom({"results", "--db", database}).output, "Megaloom " + key.generator + "; " + key.toolchain));
  EXPECT_EQ(json_of({"results", "--db", database})["trials"][0]["version"], key.generator);
}

TEST_F(Results, DeleteAllTheStudiesNamedOrNone) {
  json_of({"results", "--db", database, "--merge", fixture("formats/v3.db")});
  const auto trials = [&] { return json_of({"results", "--db", database})["trials"]; };
  const json before = trials();
  EXPECT_TRUE(contains(run_megaloom({"results", "--db", database, "--delete", "1,99"}).errors, "has no study 99"));
  EXPECT_EQ(trials(), before);
  EXPECT_TRUE(
      contains(run_megaloom({"results", "--db", database, "--delete", "1"}).errors, "deleted study 1 and 4 trials"));
  EXPECT_EQ(trials(), json(before.begin() + 4, before.end()));
  EXPECT_EQ(run_megaloom({"results", "--db", folder / "missing", "--delete", "1"}).exit_code, 2);
  EXPECT_FALSE(std::filesystem::exists(folder / "missing"));
}

TEST_F(Results, TheReportHasTheGainAndMarksWhatItsPlotCannotHold) {
  record([](Trial& trial) {
    trial.samples_us = {trial.changes.contains("o.signal") ? 80.0 : 100.0};
    if (trial.changes == Knobs{{"page_kb", "32"}, {"qkv.placement", "spread"}}) trial.samples_us = {500};
  });
  std::filesystem::remove(database);
  json_of(tune());
  const std::string page = run_megaloom({"results", "--db", database, "--html", "-"}).output;
  EXPECT_TRUE(contains(page, "<td>100.0<td><b>80.0</b><td>20.0%<td>o.signal=counter"));
  EXPECT_TRUE(contains(page, "<td>+0.0%<td>default")) << "though 24 trials are faster";
  EXPECT_TRUE(contains(page, "1 above the scale, up to 500 us"));
  EXPECT_TRUE(contains(page, R"(<path class="above")"));
}

TEST_F(Results, TheReportKeepsARolesColourAcrossStudies) {
  Database stored(database);
  for (const char* name : {"measured.trace", "formats/v2.trace"}) {
    const StudyId study = stored.open_study({name}, {}).id;
    stored.add(study, {{{}, Verdict::kOk, "", {1}}});
    stored.set_winner(study, {{}, 1, 1, read_file(fixture(name)).value_or("")}, {}, true);
  }
  const std::string page = run_megaloom({"results", "--db", database, "--html", "-"}).output;
  for (const std::string role : {"head", "gate_up", "attention"}) {
    std::multiset<std::string> colours;
    const std::string swatch = "\">&#9632;</span>&nbsp;" + role + " ";
    for (std::size_t at = page.find(swatch); at != std::string::npos; at = page.find(swatch, at + 1))
      colours.insert(page.substr(at - 7, 7));
    ASSERT_EQ(colours.size(), 3) << role;
    EXPECT_EQ(colours.count(*colours.begin()), 3) << role;
  }
}

}  // namespace
}  // namespace megaloom::test
