

#include "cli/commands.h"
#include "core/support/error.h"
#include "core/support/interrupt.h"
#include "core/support/process.h"

namespace megaloom::cli {

void gui(const Options& options) {
  const std::string program = own_program().replace_filename("megaloom-gui");
  std::vector<std::string> command = options.passed_on;
  command.insert(command.begin(), program);
  release_interrupts();
  become(command);
  throw EnvironmentError("{}: {}; install it, or in a checkout run scripts/run gui", program,
                         std::generic_category().message(errno));
}

}  // namespace megaloom::cli
