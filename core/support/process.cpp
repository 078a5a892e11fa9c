#include "core/support/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>

#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/interrupt.h"

namespace megaloom {
namespace {

bool receive_all(int socket, void* destination, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = recv(socket, static_cast<char*>(destination) + done, size - done, 0);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(count, 0);
  }
  return true;
}

/// By a signal or a debugger. The state follows the name, which is in brackets.
bool is_stopped(int pid) {
  const std::string status = read_file(fmt::format("/proc/{}/stat", pid)).value_or("");
  return status.find(") T ") != std::string::npos || status.find(") t ") != std::string::npos;
}

std::vector<char*> pointers_to(const std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  return pointers;
}

}  // namespace

std::optional<Finished> run_process(const std::vector<std::string>& command, std::chrono::seconds limit) {
  const TemporaryFolder folder;
  posix_spawn_file_actions_t redirections;
  posix_spawn_file_actions_init(&redirections);
  posix_spawn_file_actions_addopen(&redirections, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&redirections, STDOUT_FILENO, (folder / "out").c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&redirections, STDERR_FILENO, (folder / "err").c_str(), O_WRONLY | O_CREAT, 0600);
  const std::vector<char*> arguments = pointers_to(command);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // Our mask blocks interrupts. Only a program that cleans up after one inherits it, so that a second cannot end it.
  if (!is_answering_interrupt()) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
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

void Channel::send(const std::string& message) const {
  const std::uint64_t size = message.size();
  const std::string framed = std::string(reinterpret_cast<const char*>(&size), sizeof size) + message;
  for (std::size_t done = 0; done < framed.size();) {
    const ssize_t count = ::send(socket_, &framed[done], framed.size() - done, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    done += std::max<ssize_t>(count, 0);
  }
}

std::optional<std::string> Channel::receive() const {
  std::uint64_t size = 0;
  if (!receive_all(socket_, &size, sizeof size)) return std::nullopt;
  std::string message(size, '\0');
  return receive_all(socket_, message.data(), size) ? std::optional(std::move(message)) : std::nullopt;
}

void become(const std::vector<std::string>& command) { execv(command[0].c_str(), pointers_to(command).data()); }

Child::Child(const std::vector<std::string>& command, std::vector<std::string> settings) {
  for (char* const* setting = environ; *setting != nullptr; ++setting) {
    const std::string_view name(*setting, std::strcspn(*setting, "=") + 1);
    if (std::ranges::none_of(settings, [&](const std::string& own) { return own.starts_with(name); }))
      settings.emplace_back(*setting);
  }
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> environment = pointers_to(settings);
  std::array<int, 2> ends{};
  pid_ = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? fork() : -1;
  if (pid_ < 0) {
    throw EnvironmentError("cannot start a trial process: {}", std::generic_category().message(errno));
  }
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setpgid(0, 0);
    dup2(ends[1], STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
    execve(arguments[0], arguments.data(), environment.data());
    _exit(127);
  }
  close(ends[1]);
  socket_ = ends[0];
}

Child::~Child() {
  if (pid_ != 0) end();
  close(socket_);
}

// Ticks are counted and no clock is read, so that a pause of this process costs one tick.
bool Child::stirs_within(std::chrono::duration<double> time) const {
  constexpr std::chrono::milliseconds kTick(100);
  for (pollfd readable = {socket_, POLLIN}; poll(&readable, 1, kTick.count()) <= 0;) {
    if (!is_stopped(pid_)) time -= kTick;
    if (time.count() <= 0) return false;
  }
  return true;
}

void Child::kill() const {
  if (pid_ != 0) ::kill(pid_, SIGKILL);
}

std::string Child::end() {
  kill();
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return WIFEXITED(status) ? fmt::format("exit code {}", WEXITSTATUS(status))
                           : fmt::format("signal {}", WTERMSIG(status));
}

}  // namespace megaloom
