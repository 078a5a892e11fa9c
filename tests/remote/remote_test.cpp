#include <arpa/inet.h>
#include <unistd.h>

#include <thread>

#include "core/support/text.h"
#include "profiler/trace/file.h"
#include "remote/subprocess.h"
#include "tests/support/recordings.h"

namespace megaloom::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// The other machine is this one, with a folder of its own for temporary files.
struct Remote : Replayed {
  Remote() { make_folder(scratch); }

  [[nodiscard]] Arguments remotely(Arguments arguments) const {
    arguments.insert(arguments.end(), {"--remote", command});
    return arguments;
  }

  [[nodiscard]] testing::AssertionResult leaves_nothing_there() const {
    for (int poll = 0; poll < 400; ++poll, std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
      if (fs::is_empty(scratch)) return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << fs::directory_iterator(scratch)->path() << " is left";
  }

  void expect_the_same_profile_as_here() const {
    const Arguments profile = {"profile", model, "--target", "h200", "--set", "ring_pages=3", "--no-advice"};
    const auto writing = [&](const std::string& stem) {
      Arguments all = profile;
      all.insert(all.end(), {"-o", folder / (stem + ".trace"), "--perfetto", folder / (stem + ".json")});
      return all;
    };
    EXPECT_EQ(json_of(remotely(writing("$far `away`"))), json_of(writing("here")));
    EXPECT_EQ(read_file(folder / "$far `away`.trace"), read_file(folder / "here.trace"));
    EXPECT_EQ(read_file(folder / "$far `away`.json"), read_file(folder / "here.json"));
    EXPECT_TRUE(leaves_nothing_there());
  }

  void expect_a_tune_to_resume_and_bring_its_winner() const {
    record([](Trial& trial) { trial.samples_us = {trial.changes == Knobs{{"o.signal", "counter"}} ? 90.0 : 100.0}; });
    json_of(tune({"--trials", "2"}));
    const Finished finished = run_megaloom(remotely(tune({"--search", "exhaustive", "--trials", "9", "--json"})));
    ASSERT_EQ(finished.exit_code, 0) << finished.errors;
    EXPECT_EQ(json::parse(finished.output)["trials"], json::parse(R"({"new": 7, "reused": 2, "failed": 0})"));
    ASSERT_EQ(stored().size(), 9);
    EXPECT_TRUE(contains(finished.errors, fmt::format("megaloom: trial 9: {:.1f} us predicted  {}\n",
                                                      stored()[8].scaled_us, to_text(stored()[8].changes))));
    Database here(database, Database::Mode::kRead);
    EXPECT_EQ(here.study(1).winner_us, 90);
    EXPECT_EQ(here.study(1).origin.argument, model);
    EXPECT_EQ(trace::decode(here.winner_trace(1), "it").provenance.argument, model);
  }

  void expect_ctrl_c_to_keep_the_trials() const {
    record([](Trial& trial) { trial.samples_us = {trial.changes.empty() ? 100 : 600e6}; });
    // As a terminal does, it signals the whole group, once the first trial has come back.
    const char* script = R"("$@" 2>"$0" & until grep -qs 'trial 1:' "$0"; do sleep 0.1; done; kill -INT 0; wait $!)";
    const Finished finished =
        run_under({"timeout", "120", "setsid", "bash", "-c", std::string("trap '' INT; ") + script, folder / "log"},
                  remotely(tune()));
    EXPECT_EQ(finished.exit_code, 130);
    EXPECT_TRUE(contains(finished.output, "Interrupted. The best so far"));
    EXPECT_EQ(stored().size(), 1);
    EXPECT_TRUE(leaves_nothing_there());
  }

  fs::path scratch = folder / "scratch";
  std::string there = fmt::format("env TMPDIR={} {}", shell_quoted(scratch.string()),
                                  shell_quoted((binary_folder() / "megaloom").string()));
  std::string command = there;
};

TEST_F(Remote, AProfileComesBackAsIfItWereMadeHere) { expect_the_same_profile_as_here(); }
TEST_F(Remote, ATuneResumesAndBringsItsWinner) { expect_a_tune_to_resume_and_bring_its_winner(); }
TEST_F(Remote, CtrlCStopsTheTuneThereAndKeepsItsTrials) { expect_ctrl_c_to_keep_the_trials(); }

TEST_F(Remote, TakesItsFilesAlongAndPassesAGreetingOn) {
  fs::copy(model, folder / "tiny.json");
  fs::copy(fixture("formats/v1.calibration.json"), folder / "card.json");
  command = "rm tiny.json card.json; printf 'Welcome'; " + there;
  const Finished finished =
      run_under({"env", "-C", folder / ""},
                remotely({"profile", "tiny.json", "--target", "card.json", "-o", "scratch/../step.trace"}));
  EXPECT_EQ(finished.exit_code, 0) << finished.errors;
  EXPECT_TRUE(contains(finished.errors, "megaloom: Welcome\n"));
  EXPECT_EQ(trace::load(folder / "step.trace").provenance.argument, "tiny.json");
}

TEST_F(Remote, TakesADrafterAlong) {
  write_file(model, tiny_config(
                        {{"hidden_size", "16"}, {"head_dim", "16"}, {"vocab_size", "32"}, {"num_hidden_layers", "8"}}));
  fs::copy(fixture("heads/speculators"), folder / "head");
  const Arguments bench = {"bench", model, "--target", "h100", "--draft", folder / "head"};
  const json here = json_of(bench)["results"][0]["round"];
  command = fmt::format("rm -r {}; {}", shell_quoted((folder / "head").string()), there);
  EXPECT_EQ(json_of(remotely(bench))["results"][0]["round"], here);
}

TEST_F(Remote, ABundleComesBackWholeAndReplacesOnlyWithForce) {
  const Arguments export_it = {"export", model, "--target", "h100", "--chunk", "1", "-o", folder / "bundle"};
  const json manifest = json_of(remotely(export_it));
  for (const auto& [name, sum] : manifest["sha256"].items())
    EXPECT_EQ(sha256(read_file(folder / "bundle" / name).value_or("")), sum.get<std::string>()) << name;
  EXPECT_GT(manifest["sha256"].size(), 10);
  EXPECT_TRUE(contains(run_megaloom(remotely(export_it)).errors, "is not empty"));
  Arguments forced = remotely(export_it);
  forced.emplace_back("--force");
  EXPECT_EQ(json_of(forced), manifest);
}

TEST_F(Remote, AFailureThereKeepsItsExitCodeAndOneOfTheCommandIsSix) {
  const auto expect_failure = [&](int code, const std::string& part, const Arguments& more) {
    Arguments arguments = {"profile", model, "--target", "h100", "-o", folder / "step.trace"};
    arguments.insert(arguments.end(), more.begin(), more.end());
    const Finished finished = run_megaloom(remotely(arguments));
    EXPECT_EQ(finished.exit_code, code) << finished.errors;
    EXPECT_TRUE(contains(finished.errors, part));
    EXPECT_FALSE(fs::exists(folder / "step.trace"));
  };
  expect_failure(2, "error: on the other machine: knob ring_pages cannot be '99'", {"--set", "ring_pages=99"});
  expect_failure(2, "already reads or writes", {"--csv", model});
  command = "no-such-program";
  expect_failure(6, "ended with exit code 127 before Megaloom answered", {});
  command = there + " agent </dev/null; :";
  expect_failure(6, "must pass standard input on", {});
  command = R"(printf 'MEGALOOM-REMOTE 999 0\n\n'; :)";
  expect_failure(6, "install the same on both", {});
  command = R"(printf 'MEGALOOM-REMOTE 2 2\nxx\n'; :)";
  expect_failure(6, "was damaged on its way", {});
}

TEST_F(Remote, ALostConnectionKeepsTheTrialsAndEndsTheTuneThere) {
  record([](Trial& trial) { trial.samples_us = {trial.changes.empty() ? 100 : 600e6}; });
  command = fmt::format("{} agent | sed -u '/trial 1:/q'; :", there);
  const Finished finished = run_megaloom(remotely(tune()));
  EXPECT_EQ(finished.exit_code, 6);
  EXPECT_TRUE(contains(finished.errors, "before the end"));
  EXPECT_TRUE(leaves_nothing_there());
}

/// Through a private sshd on loopback, with keys of its own.
struct Ssh : Remote {
  void SetUp() override {
    constexpr const char* kServer = "/usr/sbin/sshd";
    std::error_code ignored;
    if (getuid() == 0) fs::create_directory("/run/sshd", ignored);  // which its service would have made
    if (!fs::exists(kServer)) GTEST_SKIP() << "install openssh-server";
    for (const char* key : {"host", "user"})
      ASSERT_EQ(run_process({"ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key})
                    .value_or(Finished{1})
                    .exit_code,
                0);
    const int port = free_port();
    write_file(folder / "known", fmt::format("[127.0.0.1]:{} {}", port, read_file(folder / "host.pub").value_or("")));
    write_file(
        folder / "sshd_config",
        fmt::format("ListenAddress 127.0.0.1:{0}\nHostKey {1}host\nAuthorizedKeysFile {1}user.pub\nPidFile none\n"
                    "AuthenticationMethods publickey\nStrictModes no\nDisableForwarding yes\nLogLevel ERROR\n"
                    "SetEnv MEGALOOM_CACHE={2}\n",
                    port, (folder / "").string(), environment("MEGALOOM_CACHE").value_or(folder / "cache")));
    server.emplace(Arguments{kServer, "-D", "-e", "-f", folder / "sshd_config"}, std::array{0, 2, 2});
    const std::string ssh = fmt::format(
        "ssh -F none -p {0} -i {1}user -o IdentityAgent=none -o UserKnownHostsFile={1}known -o BatchMode=yes "
        "-o ConnectionAttempts=20 127.0.0.1 ",
        port, (folder / "").string());
    command = ssh + shell_quoted(there);
  }

  static int free_port() {
    const remote::Descriptor probe(socket(AF_INET, SOCK_STREAM, 0));
    sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(bind(probe.number(), reinterpret_cast<sockaddr*>(&address), size), 0);
    getsockname(probe.number(), reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin_port);
  }

  std::optional<remote::Subprocess> server;
};

TEST_F(Ssh, AProfileComesBackAsIfItWereMadeHere) { expect_the_same_profile_as_here(); }
TEST_F(Ssh, ATuneResumesAndBringsItsWinner) { expect_a_tune_to_resume_and_bring_its_winner(); }
TEST_F(Ssh, CtrlCStopsTheTuneThereAndKeepsItsTrials) { expect_ctrl_c_to_keep_the_trials(); }

}  // namespace
}  // namespace megaloom::test
