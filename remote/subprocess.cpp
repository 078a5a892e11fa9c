#include "remote/subprocess.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "core/support/error.h"
#include "core/support/interrupt.h"

namespace megaloom::remote {
namespace {

int or_fail(int result) {
  if (result < 0) throw EnvironmentError("cannot start a process: {}", std::generic_category().message(errno));
  return result;
}

}  // namespace

Descriptor::Descriptor(int number) : number_(or_fail(number)) {}
Descriptor::~Descriptor() { close(number_); }

Subprocess::Subprocess(const std::vector<std::string>& command, const std::array<int, 3>& streams,
                       const std::filesystem::path& folder) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  pid_ = or_fail(fork());
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGPIPE, SIG_DFL);
  release_interrupts();
  for (int stream = 0; stream < 3; ++stream) dup2(streams.at(stream), stream);
  if (chdir(folder.c_str()) == 0) execv(arguments[0], arguments.data());
  _exit(127);
}

Subprocess::~Subprocess() {
  interrupt();
  if (exit_code(std::chrono::seconds(2))) return;
  kill(pid_, SIGKILL);
  exit_code(std::chrono::seconds(2));
}

void Subprocess::interrupt() const {
  if (!exit_code_) kill(pid_, SIGTERM);
}

std::optional<int> Subprocess::exit_code(std::chrono::milliseconds patience) {
  constexpr std::chrono::milliseconds kTick(5);
  for (int status = 0; !exit_code_; patience -= kTick) {
    if (waitpid(pid_, &status, WNOHANG) == pid_) {
      exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (patience.count() <= 0) {
      break;
    } else {
      std::this_thread::sleep_for(kTick);
    }
  }
  return exit_code_;
}

}  // namespace megaloom::remote
