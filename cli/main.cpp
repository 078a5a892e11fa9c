#include <csignal>
#include <cstdio>
#include <new>

#include "cli/arguments.h"
#include "core/support/error.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"

namespace {

using megaloom::Failure;

int fail(Failure failure, const char* message) {
  megaloom::notice(std::string("error: ") + message);
  return exit_code(failure);
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::signal(SIGXFSZ, SIG_IGN);  // a quota is then an error like a full disk
  try {
    megaloom::take_over_interrupts();
    megaloom::cli::parse_arguments(argc, argv)();
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0
               ? 0
               : fail(Failure::kEnvironment, "standard output cannot be written");
  } catch (const megaloom::Error& error) {
    return fail(error.failure(), error.what());
  } catch (const std::bad_alloc&) {
    return fail(Failure::kEnvironment, "out of host memory; lower --batch, --context or --layers");
  } catch (const std::exception& error) {
    return fail(Failure::kBug, error.what());
  }
}
