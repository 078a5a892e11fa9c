#include <unistd.h>

#include <filesystem>

#include "cli/commands.h"
#include "core/support/error.h"
#include "core/support/interrupt.h"

namespace megaloom::cli {

void gui(const Options& options) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("megaloom-gui");
  std::vector<std::string> words = options.passed_on;
  std::vector<char*> arguments = {program.data()};
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  release_interrupts();
  execv(program.c_str(), arguments.data());
  throw EnvironmentError("{}: {}; install it, or in a checkout run scripts/run gui", program,
                         std::generic_category().message(errno));
}

}  // namespace megaloom::cli
