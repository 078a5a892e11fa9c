// The commands that work with text, which are the Python package's.

#include "cli/commands.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/interrupt.h"
#include "core/support/process.h"

namespace megaloom::cli {
namespace {

void run_package(const char* name, const Options& options) {
  // Unlike `-m`, this keeps the current folder out of Python's path.
  constexpr const char* kStart =
      "import sys; sys.path = [sys.argv.pop(1), *filter(None, sys.path)]; from megaloom.cli import main; main()";
  std::vector<std::string> command = {"/usr/bin/env",
                                      environment("MEGALOOM_PYTHON").value_or("python3"),
                                      "-c",
                                      kStart,
                                      own_program().parent_path().parent_path() / MEGALOOM_PYTHON_FOLDER,
                                      name};
  command.insert(command.end(), options.passed_on.begin(), options.passed_on.end());
  release_interrupts();
  become(command);
  throw EnvironmentError("cannot start Python: {}", std::generic_category().message(errno));
}

}  // namespace

void chat(const Options& options) { run_package("chat", options); }
void serve(const Options& options) { run_package("serve", options); }

}  // namespace megaloom::cli
