#include "codegen/host_compiler.h"

#include <sstream>

#include "codegen/embedded.h"
#include "codegen/emit.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/process.h"
#include "core/support/text.h"

namespace megaloom {
namespace {

std::vector<std::string> compile_command() {
  std::vector<std::string> command;
  std::istringstream words(host_compiler());  // it may be "ccache g++"
  for (std::string word; words >> word;) command.push_back(word);
  command.insert(command.end(), {"-std=c++20", "-DMEGALOOM_EMULATED", "-O1", "-shared", "-fPIC", "-fvisibility=hidden",
                                 "-fno-strict-aliasing", "-ffp-contract=off"});
#ifdef __SANITIZE_ADDRESS__
  command.insert(command.end(), {"-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"});
#endif
  return command;
}

std::string ask_compiler(const char* question) {
  std::vector<std::string> command = compile_command();
  command.emplace_back(question);
  return run_process(command).value_or(Finished{}).output;
}

Binary run_compiler(const std::string& source) {
  const TemporaryFolder folder;
  for (const EmbeddedFile& file : embedded_files()) {
    make_folder((folder / file.path).parent_path());
    write_file(folder / file.path, file.contents);
  }
  write_file(folder / "kernel.cpp", source);
  std::vector<std::string> command = compile_command();
  command.insert(command.end(), {"-I", folder / "", folder / "kernel.cpp", "-o", folder / "kernel.so"});
  const std::optional<Finished> finished = run_process(command);
  if (!finished) {
    throw EnvironmentError("the emulator needs a C++20 compiler and cannot start '{}'; install g++ or set CXX",
                           host_compiler());
  }
  const std::optional<std::string> library = read_file(folder / "kernel.so");
  if (finished->exit_code != 0 || !library) {
    blame_custom_tiles(source, finished->errors);
    throw EnvironmentError("'{}' cannot compile the emulated kernel; install g++ 12 or newer, or set CXX. It said: {}",
                           host_compiler(), finished->errors.substr(0, 600));
  }
  return {*library, finished->errors};
}

}  // namespace

std::string host_compiler() { return environment("CXX").value_or("c++"); }

Binary compile_for_emulator(const std::string& source) {
  // A home folder may be shared by machines with different compilers and processors.
  static const std::string kIdentity = ask_compiler("--version") + ask_compiler("-dumpmachine");
  return cached(kIdentity + join(compile_command(), " ") + source, [&] { return run_compiler(source); });
}

}  // namespace megaloom
