#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "core/support/error.h"
#include "core/support/log.h"
#include "remote/subprocess.h"
#include "remote/wire.h"

namespace megaloom::remote {
namespace {

constexpr std::chrono::hours kLongestQueue(24);
constexpr std::chrono::minutes kLongestSilence(5);

/// The command, with a socket for its standard input and output.
class Connection {
 public:
  explicit Connection(const std::string& command) : Connection(command, socket_pair()) {}

  Wire& wire() { return wire_; }
  /// Says how the command ended, after a moment to do so.
  std::string hang_up() {
    shutdown(ours_.number(), SHUT_WR);
    const std::optional<int> code = process_.exit_code(std::chrono::seconds(2));
    return code ? fmt::format("ended with exit code {}", *code) : "closed its output";
  }

 private:
  Connection(const std::string& command, const std::array<int, 2>& ends)
      : ours_(ends[0]),
        process_({"/bin/sh", "-c", command + " agent"}, {Descriptor(ends[1]).number(), ends[1], STDERR_FILENO}),
        wire_(ends[0], ends[0]) {}

  static std::array<int, 2> socket_pair() {
    std::array ends = {-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data());
    return ends;
  }

  Descriptor ours_;
  Subprocess process_;
  Wire wire_;
};

void take_report(const Report& report, const std::string& path, std::optional<Database>& database) {
  if (!path.empty() && !database && !report.updates.empty()) database.emplace(path);
  for (const StudyUpdate& update : report.updates) {
    if (database) apply_update(*database, update);
  }
  std::istringstream lines(report.notices);
  for (std::string line; std::getline(lines, line);) notice(line);
}

void require_inside(const FileTree& bundle) {
  for (const auto& [name, contents] : bundle) {
    const std::filesystem::path path = name;
    if (path.is_absolute() || std::ranges::count(path, "..") > 0)
      throw EnvironmentError("the other machine sent {}, which lies outside the bundle", name);
  }
}

}  // namespace

Result run(const std::string& command, const Request& request, const std::atomic<bool>& stop) {
  Connection connection(command);
  Wire& wire = connection.wire();
  wire.post(encode(request));
  std::optional<Database> database;
  bool has_answered = false;
  for (bool has_stopped = false; !wire.is_closed();) {
    if (stop && !has_answered) break;
    if (stop && !std::exchange(has_stopped, true)) wire.post("stop");
    wire.exchange();
    while (const std::optional<std::string> message = wire.take()) {
      has_answered = true;
      Report report = decode_report(*message);
      take_report(report, request.database, database);
      if (report.results.empty()) continue;
      connection.hang_up();
      require_inside(report.results[0].bundle);
      return std::move(report.results[0]);
    }
    if (has_answered ? wire.silence() > kLongestSilence : wire.silence() > kLongestQueue)
      throw EnvironmentError("--remote '{}' has been silent for {}", command, has_answered ? "5 minutes" : "a day");
  }
  if (stop) throw EnvironmentError("interrupted");
  throw EnvironmentError("--remote '{}' {} {}", command, connection.hang_up(),
                         !has_answered ? "before Megaloom answered; it must start Megaloom, as in 'ssh HOST megaloom'"
                         : database    ? "before the end; the trials stored so far are intact"
                                       : "before the end");
}

}  // namespace megaloom::remote
