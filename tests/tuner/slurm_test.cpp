// These run under scripts/with-slurm. tests/cases/executors.py has those that need no Slurm.

#include <fstream>
#include <future>

#include "core/support/text.h"
#include "tests/support/recordings.h"

namespace megaloom::test {
namespace {

struct Slurm : Replayed {
  void SetUp() override {
    if (!environment("MEGALOOM_TEST_SLURM")) GTEST_SKIP() << "run this under scripts/with-slurm";
    setenv("MEGALOOM_NFS_DELAY", "0", 1);
    record([](Trial& trial) { trial.samples_us.assign(2000, trial.changes.size() == 2 ? 90 : 100); });
  }

  [[nodiscard]] Arguments on_slurm(const std::string& trials) const {
    return tune({"--executor", "slurm", "--jobs", "2", "--trials", trials, "--json"});
  }
  static std::string running_tasks() {
    return run_process({"squeue", "--noheader", "--array", "--states=R", "--format=%i"}).value_or(Finished{}).output;
  }

  [[nodiscard]] bool await(const std::function<bool()>& condition) const {
    for (int poll = 0; poll < 1200; ++poll, std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      if (std::filesystem::exists(database) && condition()) return true;
    }
    return false;
  }
};

TEST_F(Slurm, AHealthyRunLosesNothing) {
  const Finished finished = run_megaloom(on_slurm("2"));
  ASSERT_EQ(finished.exit_code, 0) << finished.errors;
  EXPECT_FALSE(contains(finished.errors, "unfinished"));
}

TEST_F(Slurm, AKilledTaskLosesOnlyItsUnfinishedTrials) {
  auto tuning = std::async(std::launch::async, [&] { return run_megaloom(on_slurm("24")); });
  ASSERT_TRUE(await([&] { return stored().size() >= 4; }));
  const std::vector<Trial> before = stored();
  const std::string tasks = running_tasks();
  run_process({"scancel", "--full", "--signal=KILL", tasks.substr(0, tasks.find('\n'))});

  const Finished finished = tuning.get();
  ASSERT_EQ(finished.exit_code, 0) << finished.errors;
  EXPECT_TRUE(contains(finished.errors, "orders unfinished"));
  EXPECT_EQ(nlohmann::json::parse(finished.output)["trials"],
            nlohmann::json::parse(R"({"new": 24, "reused": 0, "failed": 0})"));
  const std::vector<Trial> after = stored();
  EXPECT_TRUE(std::ranges::equal(before, std::span(after).first(before.size()), {}, &Trial::knobs, &Trial::knobs));
  for (const Trial& trial : after) EXPECT_EQ(trial.incumbent_us, 100) << "each shard times the incumbent";
  EXPECT_FALSE(std::filesystem::exists(database + ".shards"));
}

TEST_F(Slurm, CtrlCCancelsTheArrayAndARefusalIsExitSix) {
  record([](Trial& trial) { trial.samples_us = {600e6}; });
  // A second Ctrl-C comes while scancel runs.
  std::ofstream(folder / "scancel") << "#!/bin/bash\nkill -INT $$\nPATH=${PATH#*:} exec scancel \"$@\"\n";
  std::filesystem::permissions(folder / "scancel", std::filesystem::perms::owner_all);
  const std::string path = "PATH=" + (folder / "").string() + ":" + environment("PATH").value_or("");
  EXPECT_EQ(run_under({"env", path, "timeout", "--preserve-status", "--signal=INT", "8"}, on_slurm("4")).exit_code,
            130);
  EXPECT_TRUE(await([] { return running_tasks().empty(); }));

  const Finished refused = run_megaloom(tune({"--executor", "slurm", "--sbatch=--partition=none"}));
  EXPECT_EQ(refused.exit_code, 6);
  EXPECT_TRUE(contains(refused.errors, "sbatch refused the job"));
}

TEST_F(Slurm, SrunCarriesARemoteTune) {
  const std::string command = "srun " + shell_quoted((binary_folder() / "megaloom").string());
  EXPECT_EQ(json_of(tune({"--trials", "3", "--remote", command}))["trials"]["new"], 3);
  EXPECT_EQ(stored().size(), 3);
  EXPECT_FALSE(Database(database).winner_trace(1).empty());
}

}  // namespace
}  // namespace megaloom::test
