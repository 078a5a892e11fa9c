#include "core/support/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "core/support/files.h"

namespace megaloom {

std::optional<Finished> run_process(const std::vector<std::string>& command, std::chrono::seconds limit) {
  const TemporaryFolder folder;
  posix_spawn_file_actions_t redirections;
  posix_spawn_file_actions_init(&redirections);
  posix_spawn_file_actions_addopen(&redirections, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&redirections, STDOUT_FILENO, (folder / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&redirections, STDERR_FILENO, (folder / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& argument : command) arguments.push_back(const_cast<char*>(argument.c_str()));
  arguments.push_back(nullptr);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);  // to an empty one: ours blocks interrupts
  pid_t child = 0;
  const int error = posix_spawnp(&child, arguments[0], &redirections, &attributes, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&redirections);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) return std::nullopt;

  // Ticks are counted and no clock is read, so that Ctrl-Z does not use up the limit.
  constexpr std::chrono::milliseconds kTick(2);
  int status = 0;
  for (std::chrono::milliseconds left = limit; waitpid(child, &status, WNOHANG) == 0; left -= kTick) {
    if (left.count() < 0) kill(child, SIGKILL);
    std::this_thread::sleep_for(kTick);
  }
  return Finished{WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
                  read_file(folder / "out").value_or(""), read_file(folder / "err").value_or("")};
}

}  // namespace megaloom
