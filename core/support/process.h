#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

namespace megaloom {

struct Finished {
  int exit_code = 0;  ///< 128 + the signal, if one ended it
  std::string output;
  std::string errors;
};

/// Runs a program to its end, or kills it at the time limit. No shell sees the arguments. Nothing if it cannot start.
std::optional<Finished> run_process(const std::vector<std::string>& command,
                                    std::chrono::seconds limit = std::chrono::minutes(10));

/// Replaces this process. Returns only if that fails, with errno set.
void become(const std::vector<std::string>& command);

/// Whole messages over a socket.
class Channel {
 public:
  explicit Channel(int socket = -1) : socket_(socket) {}

  /// A peer that is gone shows at the next receive.
  void send(const std::string& message) const;
  /// Nothing if the peer is gone.
  [[nodiscard]] std::optional<std::string> receive() const;

 private:
  int socket_;
};

/// A process whose standard input is a Channel to this one. It never outlives the thread that started it, and the
/// terminal's Ctrl-C does not reach it.
class Child {
 public:
  /// `settings` are NAME=VALUE, for its environment.
  Child(const std::vector<std::string>& command, std::vector<std::string> settings);
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  [[nodiscard]] Channel channel() const { return Channel(socket_); }
  /// Whether it speaks or ends within so much time, of which none counts while either process is paused.
  [[nodiscard]] bool stirs_within(std::chrono::duration<double> time) const;
  /// From any thread.
  void kill() const;
  /// Kills it if need be, and says how it ended.
  std::string end();

 private:
  int socket_ = -1;
  int pid_ = 0;
};

}  // namespace megaloom
