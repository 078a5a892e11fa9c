#pragma once

// Runs a command of Megaloom on another machine, through any program that carries standard input and output there, such
// as ssh or srun. Arguments and files travel in that stream, so no shell on the way sees them. The agent at the other
// end lays the files out in a private folder as they lie here, and takes that folder's name out of all that it returns.

#include <atomic>

#include "core/support/folder.h"

namespace megaloom::remote {

struct Argument {
  std::string flag;  ///< none for a positional one
  std::string value;
  bool is_path = false;  ///< on the client's machine
};

/// Its paths are the client's, absolute and normal.
struct Request {
  std::vector<Argument> arguments;
  std::string working_folder;
  FileTree inputs;
  std::vector<std::string> outputs;
  std::string bundle;    ///< a folder to bring back, or none
  std::string database;  ///< whose trials come back as they end, or none
};

struct Result {
  int exit_code = 0;
  std::string error;
  std::string printed;
  FileTree outputs;  ///< by their paths in the request
  FileTree bundle;
};

/// The most that a request or a result may hold.
inline constexpr std::size_t kMostBytes = std::size_t{1} << 30;

/// `command` is for the shell here, and starts Megaloom there. Notices are passed on as they come, and trials are
/// stored in the request's database. Once `stop` is set, the command there is interrupted.
Result run(const std::string& command, const Request& request, const std::atomic<bool>& stop);

/// The other end: carries out the request on standard input with `program`.
void serve(const std::filesystem::path& program, const std::atomic<bool>& stop);

}  // namespace megaloom::remote
