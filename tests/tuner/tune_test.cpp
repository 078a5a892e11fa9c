#include <set>

#include "core/compile.h"
#include "core/support/text.h"
#include "profiler/measure/bench.h"
#include "tests/support/recordings.h"

namespace megaloom::test {
namespace {

using nlohmann::json;
struct Tune : Replayed {};

/// Each change costs a microsecond, but two of them gain ten.
void two_gains(Trial& trial) {
  const auto gains = trial.changes.count("o.signal") + trial.changes.count("page_kb");
  trial.samples_us = {100.0 + static_cast<double>(trial.changes.size()) - 10.0 * static_cast<double>(gains)};
}

void take_a_tenth_of_a_second(Trial& trial) {
  two_gains(trial);
  trial.samples_us.resize(1000, trial.samples_us[0]);
}

TEST_F(Tune, FindsGainsAndOutlivesEveryKindOfFailure) {
  const std::map<Knobs, Verdict> planted = {{{{"qkv.placement", "spread"}}, Verdict::kWrongResult},
                                            {{{"ring_pages", "4"}}, Verdict::kCompileError},
                                            {{{"ring_pages", "5"}}, Verdict::kFault},
                                            {{{"down.signal", "counter"}}, Verdict::kHang}};
  const Knobs silent = {{"qkv.placement", "spread"}, {"ring_pages", "4"}};
  record([&](Trial& trial) {
    two_gains(trial);
    if (planted.contains(trial.changes))
      trial = {trial.knobs, planted.at(trial.changes), "planted", {1}, trial.changes};
    if (trial.changes == silent) trial.samples_us = {600e6};
  });
  const json report = json_of(tune({"--timeout", "2s", "--jobs", "2"}));
  EXPECT_EQ(report["trials"], json::parse(R"({"new": 48, "reused": 0, "failed": 5})"));
  EXPECT_EQ(report["best"][0]["median_us"], 82);
  EXPECT_EQ(report["best"][0]["baselines"]["default"], 100);
  for (const Trial& trial : stored()) {
    const Verdict usual = trial.changes == silent ? Verdict::kHang : Verdict::kOk;
    EXPECT_EQ(trial.verdict, planted.contains(trial.changes) ? planted.at(trial.changes) : usual)
        << to_text(trial.changes);
  }
}

TEST_F(Tune, SwitchesOnlyBeyondTheNoiseAndNeverEndsSlowerThanTheDefault) {
  const auto winner = [&] { return json_of(tune())["best"][0]; };
  record([](Trial& trial) {
    trial.samples_us = trial.changes.empty() ? std::vector{99.0, 100.0, 101.0} : std::vector{98.5, 99.5, 100.5};
  });
  EXPECT_EQ(winner()["median_us"], 100);
  std::filesystem::remove(database);
  record(two_gains);
  EXPECT_EQ(winner()["median_us"], 82);
  record([](Trial& trial) { trial.samples_us = {trial.changes.empty() ? 100.0 : 100.1}; });
  EXPECT_EQ(winner()["median_us"], 100) << "the gains do not repeat";
}

TEST_F(Tune, AFinalistThatFailsLosesItsTrial) {
  record(two_gains);
  json_of(tune());
  record([](Trial& trial) {
    two_gains(trial);
    if (trial.samples_us[0] == 82) trial.verdict = Verdict::kFault;
  });
  EXPECT_EQ(json_of(tune())["best"][0]["median_us"], 83);
  EXPECT_EQ(std::ranges::count(stored(), Verdict::kFault, &Trial::verdict), 1);
}

TEST_F(Tune, GoesOnFromAStartThatFaults) {
  record([](Trial& trial) { trial.verdict = trial.changes.empty() ? Verdict::kFault : Verdict::kOk; });
  EXPECT_EQ(json_of(tune({"--trials", "8"}))["best"][0]["median_us"], 100);
}

TEST_F(Tune, AStartThatFailedGetsAnotherChance) {
  record([](Trial& trial) { trial.verdict = trial.changes.empty() ? Verdict::kFault : Verdict::kOk; });
  EXPECT_EQ(run_megaloom(tune({"--trials", "1"})).exit_code, 1);
  EXPECT_EQ(json_of(tune({"--trials", "3"}))["trials"]["new"], 3);
  record(two_gains);
  EXPECT_EQ(json_of(tune({"--trials", "3"}))["best"][0]["baselines"]["default"], 100);
  EXPECT_EQ(std::ranges::count(stored(), Verdict::kOk, &Trial::verdict), 3);
}

TEST_F(Tune, GoesOnFromAStoredWinnerThatNowFaults) {
  record([](Trial&) {});
  json_of(tune({"--trials", "3"}));
  record([](Trial& trial) { trial.verdict = trial.changes.empty() ? Verdict::kFault : Verdict::kOk; });
  EXPECT_EQ(json_of(tune({"--trials", "8"}))["trials"], json::parse(R"({"new": 5, "reused": 3, "failed": 1})"));
}

TEST_F(Tune, PinsOnAFasterGpuKeepTheScaleAndTheWinner) {
  record(two_gains);
  json_of(tune({"--trials", "1"}));
  record([](Trial& trial) {
    two_gains(trial);
    trial.samples_us[0] /= 2;
  });
  json_of({"tune", model, "--db", database, "--replay", recording, "--vary", "qkv.placement=spread", "--set",
           "ring_pages=4"});
  EXPECT_EQ(Database(database).best(1, 2).at(1).scaled_us, 101);
  EXPECT_EQ(Database(database).study(1).winner_us, 100);
}

TEST_F(Tune, AWiderSpaceMeasuresOnlyItsNewPointsAndPinsNeverReplaceAFasterWinner) {
  record(two_gains);
  const Arguments narrow = {"tune",     model,          "--db",   database,
                            "--replay", recording,      "--vary", "qkv.placement=spread",
                            "--set",    "ring_pages=04"};
  EXPECT_EQ(json_of(narrow)["trials"]["new"], 2);
  EXPECT_EQ(json_of(tune({"--search", "random"}))["trials"], json::parse(R"({"new": 46, "reused": 2, "failed": 0})"));
  EXPECT_EQ(json_of(narrow)["best"][0]["baselines"]["pinned"], 101);
  EXPECT_EQ(Database(database).study(1).winner_us, 82);
}

TEST_F(Tune, ScalesTimesByTheIncumbentOnTheSameGpu) {
  record(two_gains);
  json_of(tune({"--trials", "1"}));
  record([](Trial& trial) {
    two_gains(trial);
    trial.samples_us[0] *= 2;
  });
  json_of(tune());
  EXPECT_EQ(Database(database).best(1, 1).at(0).scaled_us, 82);
}

TEST_F(Tune, SharesItsTrialsAmongShapesByWeight) {
  const json report = json_of({"tune", model, "--db", database, "--target", "h100", "--context", "16,32", "--weights",
                               "3,1", "--trials", "4", "--vary", "ring_pages=2,3,4,5"});
  EXPECT_EQ(stored().size(), 3);
  EXPECT_DOUBLE_EQ(report["weighted_us"], 0.75 * report["best"][0]["median_us"].get<double>() +
                                              0.25 * report["best"][1]["median_us"].get<double>());
}

TEST_F(Tune, AnEmptySpaceNamesItsConstraint) {
  const std::map<std::string, std::string> reasons = {{"ring_pages=99", "choose a whole number from 1 to"},
                                                      {"early_push", "no knob named 'early_push'"}};
  for (const auto& [varied, reason] : reasons) {
    const Finished finished = run_megaloom({"tune", model, "--db", database, "--target", "h100", "--vary", varied});
    EXPECT_EQ(finished.exit_code, 2);
    EXPECT_TRUE(contains(finished.errors, reason));
  }
}

TEST_F(Tune, CtrlCStopsItAtOnceWithTheBestSoFar) {
  record([](Trial& trial) { trial.samples_us = {trial.changes.empty() ? 100 : 600e6}; });
  const Finished finished = run_under({"timeout", "--preserve-status", "--signal=INT", "3"}, tune({"--json"}));
  EXPECT_EQ(finished.exit_code, 130);
  const json report = json::parse(finished.output);
  EXPECT_EQ(report["interrupted"], true);
  EXPECT_EQ(report["best"][0]["median_us"], 100);
  EXPECT_EQ(stored().size(), 1) << "it waited for the trial that was under way";
}

TEST_F(Tune, AnInterruptWhileNvrtcRunsIsStillOurs) {
  for (const char* delay : {"0.1", "0.15", "0.22", "0.33", "0.5"}) {
    const Arguments wrapper = {
        "env", "MEGALOOM_CACHE=" + (folder / "cold").string(), "timeout", "--foreground", "--preserve-status", delay};
    EXPECT_EQ(run_under(wrapper, {"compile", model, "-o", folder / "out"}).exit_code, 143) << delay;
    EXPECT_EQ(run_under(wrapper, {"tune", model, "--target", "h100", "--db", database}).exit_code, 143) << delay;
  }
}

TEST_F(Tune, AfterAKillAtAnyMomentTheDatabaseIsWholeAndNoTrialIsRepeated) {
  record(take_a_tenth_of_a_second);
  std::multiset<std::string> announced;
  const auto note = [&](const Finished& finished) {
    std::istringstream lines(finished.errors);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("megaloom: trial")) announced.insert(line.substr(line.find("  ")));
    }
  };
  for (int run = 1; run <= 14; ++run) {
    note(run_under({"timeout", "--foreground", "--signal=KILL", std::to_string(0.043 * run)}, tune()));
    EXPECT_EQ(sqlite::Connection(database).integer("SELECT integrity_check = 'ok' FROM pragma_integrity_check"), 1);
  }
  note(run_megaloom(tune()));
  EXPECT_EQ(stored().size(), 48);
  for (const std::string& changes : announced) EXPECT_EQ(announced.count(changes), 1) << changes;
}

TEST_F(Tune, AFullDiskIsExitSixWithEarlierResultsIntact) {
  record(take_a_tenth_of_a_second);
  json_of(tune({"--trials", "5"}));
  const std::string limit = "--fsize=" + std::to_string(std::filesystem::file_size(database) + 20'000);
  const Finished finished = run_under({"prlimit", limit}, tune());
  EXPECT_EQ(finished.exit_code, 6);
  EXPECT_TRUE(contains(finished.errors, "the trials stored so far are intact"));
  EXPECT_GE(stored().size(), 5);
  EXPECT_EQ(json_of(tune({"--trials", "20"}))["trials"]["failed"], 0);
}

TEST_F(Tune, ATieGoesToThePlanWithFewerChanges) {
  record([](Trial& trial) {
    const double luck = 0.02 * static_cast<double>(trial.changes.size());
    trial.samples_us = {(trial.changes.contains("o.signal") ? 90 : 100) - luck};
  });
  json_of(tune());
  Database stored(database);
  EXPECT_EQ(stored.trial(stored.study(1).winner).changes, (Knobs{{"o.signal", "counter"}}));
}

TEST_F(Tune, NumbersItsTrialsAsResultsDoes) {
  record(two_gains);
  Database earlier(database);
  earlier.add(earlier.open_study({"another graph"}, {}).id, {{{}, Verdict::kOk, "", {1}}});
  const std::string progress = run_megaloom(tune({"--trials", "3"})).errors;
  ASSERT_EQ(earlier.count_trials(2), 3);
  for (const Trial& trial : earlier.trials(2))
    EXPECT_TRUE(contains(progress, fmt::format("trial {}: {:.1f} us", trial.id, trial.scaled_us)));
}

TEST_F(Tune, ItsBaselinesAreThoseThatBenchGivesTheWinner) {
  record(two_gains);
  const Workload workload = tiny_model();
  const auto record_baselines = [&](const Knobs& changes, double time) {
    for (const Plan& baseline : baselines_of(workload, compile(workload.graph, changes, {.context = 128})))
      Database(recording).add(1, {{baseline.chosen_knobs(), Verdict::kOk, "", {time}}});
  };
  record_baselines({}, 300);
  record_baselines(Database(recording).best(1, 1).at(0).changes, 200);
  EXPECT_EQ(json_of(tune())["best"][0]["baselines"], json::parse(R"({"default": 100, "graph": 200, "barriers": 200})"));
}

TEST_F(Tune, TakesItsShapesAndWeightsFromRequests) {
  write_file(folder / "requests", R"({"prompt_tokens": 100, "output_tokens": 51}
{"prompt_tokens": 100, "output_tokens": 11})");
  const Arguments tune = {"tune", model,      "--db", database,     "--target",
                          "h100", "--trials", "2",    "--requests", folder / "requests"};
  const json best = json_of(tune)["best"];
  ASSERT_EQ(best.size(), 2);
  EXPECT_EQ(best[0]["batch"], 1);
  EXPECT_EQ(best[1]["batch"], 2);
  EXPECT_DOUBLE_EQ(best[0]["weight"], 40.0 / 51) << "one step prefills both, and ten decode both";
  EXPECT_DOUBLE_EQ(best[1]["weight"], 10.0 / 51);
  EXPECT_TRUE(contains(best[0]["replay"], "--context 128"));

  write_file(folder / "requests", R"({"prompt_tokens": 100, "output_tokens": 1})");
  EXPECT_TRUE(contains(run_megaloom(tune).errors, "every step of these requests prefills"));
}

}  // namespace
}  // namespace megaloom::test
