#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <utility>

#include "core/support/error.h"
#include "core/support/files.h"
#include "profiler/trace/file.h"
#include "remote/subprocess.h"
#include "remote/wire.h"

namespace megaloom::remote {
namespace fs = std::filesystem;
namespace {

constexpr std::chrono::minutes kPatience(5);

/// The client's files, each under one root at the path that it has there.
class Mirror {
 public:
  Mirror(const fs::path& root, const Request& request) {
    make_folder(root);
    root_ = fs::canonical(root);
    make_folder(place(request.working_folder));
    for (const auto& [path, contents] : request.inputs) write_file(make_room(path), contents);
    for (const std::string& path : request.outputs) make_room(path);
    make_room(request.bundle);
    make_room(request.database);
  }

  [[nodiscard]] fs::path place(const fs::path& path) const {
    return root_ / ("/" / path).lexically_normal().relative_path();
  }

  [[nodiscard]] std::string word_for(const Argument& argument) const {
    const std::string value =
        argument.is_path && argument.value.starts_with('/') ? place(argument.value).string() : argument.value;
    return argument.flag.empty() ? value : argument.flag + "=" + value;
  }

  /// As the client would have written it.
  [[nodiscard]] std::string restored(std::string text) const {
    for (std::size_t at = 0; (at = text.find(root_.native(), at)) != std::string::npos;)
      text.erase(at, root_.native().size());
    return text;
  }

  [[nodiscard]] std::string restored_trace(const std::string& bytes) const {
    trace::Trace trace = trace::decode(bytes, "the trace");
    for (std::string* text : {&trace.provenance.workload, &trace.provenance.argument}) *text = restored(*text);
    return trace::encode(trace);
  }

  void restore(StudyUpdate& update) const {
    for (std::string* text : {&update.origin.label, &update.origin.argument}) *text = restored(*text);
    for (Trial& trial : update.trials) trial.detail = restored(trial.detail);
    for (Database::Winner& winner : update.winners) {
      if (!winner.trace.empty()) winner.trace = restored_trace(winner.trace);
    }
  }

 private:
  fs::path make_room(const fs::path& path) const {
    make_folder(place(path).parent_path());
    return place(path);
  }

  fs::path root_;
};

class Agent {
 public:
  Agent(const fs::path& program, Request request)
      : request_(std::move(request)),
        mirror_(folder_ / "root", request_),
        follower_(request_.database.empty() ? nullptr
                                            : std::make_unique<DatabaseFollower>(mirror_.place(request_.database))),
        child_(command_for(program),
               {open_stream("/dev/null").number(), open_stream(folder_ / "printed").number(),
                open_stream(folder_ / "notices").number()},
               mirror_.place(request_.working_folder)) {}

  void interrupt() const { child_.interrupt(); }
  bool has_ended() { return child_.exit_code().has_value(); }

  /// Each trial is stored before it is announced, so the notices are read first.
  Report report() {
    const std::optional<int> exit_code = child_.exit_code();
    Report report = {new_notices()};
    if (follower_) report.updates = follower_->updates();
    for (StudyUpdate& update : report.updates) mirror_.restore(update);
    if (exit_code) report.results = {result_of(*exit_code)};
    return report;
  }

 private:
  static Descriptor open_stream(const fs::path& path) {
    return Descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  }

  [[nodiscard]] std::vector<std::string> command_for(const fs::path& program) const {
    std::vector<std::string> command = {program};
    for (const Argument& argument : request_.arguments) command.push_back(mirror_.word_for(argument));
    return command;
  }

  std::string new_notices() {
    std::ifstream file(folder_ / "notices");
    file.seekg(noticed_);
    std::string notices;
    for (std::string line; std::getline(file, line) && !file.eof(); noticed_ = file.tellg()) {
      const auto strip = [&line](std::string_view prefix) {
        return line.starts_with(prefix) && !line.erase(0, prefix.size()).empty();
      };
      if (strip("megaloom: ") && strip("error: ")) {
        error_ = mirror_.restored(line);
      } else {
        notices += mirror_.restored(line) + "\n";
      }
    }
    return notices;
  }

  [[nodiscard]] Result result_of(int exit_code) const {
    Result result = {exit_code, error_, mirror_.restored(read_file(folder_ / "printed").value_or(""))};
    for (const std::string& name : request_.outputs) {
      const fs::path path = mirror_.place(name);
      const std::optional<std::string> bytes = read_file(path);
      if (bytes)
        result.outputs[name] =
            bytes->starts_with("MEGALOOM TRACE") ? mirror_.restored_trace(*bytes) : mirror_.restored(*bytes);
    }
    if (request_.bundle.empty() || exit_code != 0) return result;
    const fs::path bundle = mirror_.place(request_.bundle);
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(bundle)) {
      if (entry.is_regular_file())
        result.bundle[entry.path().lexically_relative(bundle)] = read_file(entry).value_or("");
    }
    return result;
  }

  Request request_;
  TemporaryFolder folder_;
  Mirror mirror_;
  std::unique_ptr<DatabaseFollower> follower_;
  Subprocess child_;
  std::streampos noticed_ = 0;
  std::string error_;
};

Request await_request(Wire& wire, const std::atomic<bool>& stop) {
  while (!stop && !wire.is_closed() && wire.silence() < kPatience) {
    wire.exchange();
    if (const std::optional<std::string> message = wire.take()) return decode_request(*message);
  }
  throw EnvironmentError("no request came; the command of --remote must pass standard input on");
}

}  // namespace

void serve(const fs::path& program, const std::atomic<bool>& stop) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kInterval(500);
  if (isatty(STDIN_FILENO) != 0)
    throw InputError("the command agent is started by --remote, without a terminal, and not by hand");
  Wire wire(STDIN_FILENO, STDOUT_FILENO);
  Agent agent(program, await_request(wire, stop));
  bool is_over = false;
  const auto is_connected = [&] { return !wire.is_closed() && !wire.is_unheard() && wire.silence() < kPatience; };
  for (Clock::time_point reported; is_connected(); wire.exchange()) {
    if (stop || wire.take()) agent.interrupt();
    if (!wire.has_sent_all()) continue;
    if (is_over) return;
    if (!agent.has_ended() && Clock::now() - reported < kInterval) continue;
    const Report report = agent.report();
    wire.post(encode(report));
    is_over = !report.results.empty();
    reported = Clock::now();
  }
}

}  // namespace megaloom::remote
