#include <future>

#include "cli/selection.h"
#include "core/support/files.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"
#include "core/support/outputs.h"
#include "core/support/text.h"
#include "export/export.h"
#include "profiler/trace/file.h"
#include "remote/remote.h"

namespace megaloom::cli {
namespace fs = std::filesystem;
namespace {

/// Turns an interrupt into a request to stop, and leaves a moment for that before the process ends.
class Stopper {
 public:
  Stopper() = default;
  ~Stopper() { over_.set_value(); }
  Stopper(const Stopper&) = delete;
  Stopper& operator=(const Stopper&) = delete;

  [[nodiscard]] const std::atomic<bool>& is_asked() const { return is_asked_; }

 private:
  std::atomic<bool> is_asked_ = false;
  std::promise<void> over_;
  InterruptWatch watch_{[this] {
    is_asked_ = true;
    over_.get_future().wait_for(std::chrono::milliseconds(2500));
  }};
};

std::string full_path(const fs::path& path) { return fs::absolute(path).lexically_normal(); }

/// It stays relative if it was, so that reports name it as the user did.
remote::Argument path_argument(const std::string& flag, const fs::path& path) {
  const fs::path full = full_path(path);
  const std::string value = path.is_absolute() ? full : full.lexically_relative(fs::current_path());
  return {flag, value.starts_with('-') ? "./" + value : value, true};
}

std::string contents_of(const fs::path& path) {
  std::optional<std::string> contents = read_file(path);
  if (!contents) throw InputError("{}: cannot be read", path.string());
  return std::move(*contents);
}

std::string snapshot_of(const fs::path& database) {
  const TemporaryFolder folder;
  Database(database, Database::Mode::kRead).copy_to(folder / "copy");
  return contents_of(folder / "copy");
}

bool is_here(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

remote::Argument add_model(const std::string& flag, const std::string& path, const std::vector<std::string>& parts,
                           remote::Request& request) {
  constexpr std::uintmax_t kMostSent = 256'000'000;
  std::set<std::string> files = {full_path(path)};
  for (const fs::path file : parts) files.insert(full_path(fs::is_directory(file) ? file / "config.json" : file));
  std::erase_if(files, [](const std::string& file) { return !fs::is_regular_file(file); });
  std::uintmax_t bytes = 0;
  for (const std::string& file : files) bytes += fs::file_size(file);
  if (bytes > kMostSent) {
    notice(fmt::format("{} is over {} and is not sent, so the other machine must have it at that path", full_path(path),
                       human_bytes(kMostSent)));
    return {flag, full_path(path)};
  }
  for (const std::string& file : files) request.inputs[file] = contents_of(file);
  return path_argument(flag, path);
}

remote::Argument add_workload(Options options, remote::Request& request) {
  if (!is_here(options.workload)) return {"", options.workload};
  if (trace::is_trace_file(options.workload))
    throw InputError("a recorded trace needs no other machine; drop --remote");
  options.draft = {};  // which only the other machine may have
  return add_model("", options.workload, select_workload(options).files, request);
}

remote::Argument add_drafter(const Options& options, remote::Request& request) {
  const std::string& name = options.draft.name;
  if (name == DraftRequest::kLookup || name == DraftRequest::kRandomHead || !is_here(name)) return {"--draft", name};
  const std::vector<std::string> files = files_of_drafter(name);
  check_outputs(options.written, files);
  return add_model("--draft", name, files, request);
}

/// A name that is no file here is left for the other machine to find.
remote::Argument add_input(const std::string& flag, const std::string& name, remote::Request& request) {
  const fs::path path = flag == "--requests" && name == "-" ? "/dev/stdin" : name;
  if (!is_here(path)) return {flag, name};
  request.inputs[full_path(path)] = flag == "--db" || flag == "--replay" ? snapshot_of(path) : contents_of(path);
  return path_argument(flag, path);
}

remote::Request request_for(const std::string& command, const Options& options) {
  const std::set<std::string> read_flags = {"--costs",    "--db",      "--diff",  "--replay",
                                            "--requests", "--routing", "--target"};
  const std::set<std::string> written_flags = {"--csv", "--output", "--perfetto"};
  remote::Request request = {{{"", command}}, fs::current_path()};
  request.arguments.push_back(add_workload(options, request));
  if (command == "tune") {
    if (!is_here(options.database)) check_outputs({options.database});
    add_input("--db", options.database, request);
    request.arguments.push_back(path_argument("--db", options.database));
    request.database = full_path(options.database);
  }
  for (const auto& [flag, value] : options.given) {
    if (flag == "WORKLOAD" || flag == "--remote" || (flag == "--db" && command == "tune")) continue;
    if (value.empty()) continue;  // which is as if the flag were not given
    if (flag == "--draft") {
      request.arguments.push_back(add_drafter(options, request));
    } else if (read_flags.contains(flag)) {
      request.arguments.push_back(add_input(flag, value, request));
    } else {
      request.arguments.push_back(written_flags.contains(flag) ? path_argument(flag, value)
                                                               : remote::Argument{flag, value});
    }
  }
  if (command == "export") request.bundle = full_path(fs::path(".") / options.output);
  for (const std::string& name : options.written) {
    if (!name.empty()) request.outputs.push_back(full_path(name));
  }
  return request;
}

}  // namespace

void run_remotely(const std::string& command, const Options& options) {
  const remote::Request request = request_for(command, options);
  if (command == "export") {
    std::vector<std::string> inputs;
    for (const auto& [path, contents] : request.inputs) inputs.push_back(path);
    check_folder(options.output, inputs, options.force);
  }
  const Stopper stopper;
  const remote::Result result = remote::run(options.remote, request, stopper.is_asked());
  for (const std::string& name : options.written) {
    if (!name.empty() && result.outputs.contains(full_path(name)))
      write_output(name, result.outputs.at(full_path(name)));
  }
  if (command == "export" && result.exit_code == 0) write_bundle(options.output, result.bundle, options.force);
  fmt::print("{}", result.printed);
  if (result.exit_code == 0) return;
  if (result.error.empty() || result.exit_code > exit_code(Failure::kEnvironment))
    throw EnvironmentError("on the other machine, {} ended with exit code {}", command, result.exit_code);
  throw Error(static_cast<Failure>(result.exit_code), "on the other machine: " + result.error);
}

void agent(const Options& /*options*/) {
  const Stopper stopper;
  remote::serve(own_program(), stopper.is_asked());
}

}  // namespace megaloom::cli
