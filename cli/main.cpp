#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <system_error>

#include "cli/commands.h"
#include "core/support/error.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"

namespace {

using megaloom::Failure;

int fail(Failure failure, const char* message) {
  megaloom::notice(std::string("error: ") + message);
  return exit_code(failure);
}

std::atomic<bool> has_run_out_of_memory = false;

/// It allocates nothing.
int fail_for_memory() {
  std::fputs("megaloom: error: out of host memory; raise this job's limit, or ask for a smaller model or shape\n",
             stderr);
  return exit_code(Failure::kEnvironment);
}

/// An allocation may also fail where no exception can get out: in a destructor, or on another thread.
void report_lack_of_memory() {
  std::set_new_handler([] {
    has_run_out_of_memory = true;
    throw std::bad_alloc();
  });
  static const std::terminate_handler kUsual = std::set_terminate([] {
    if (has_run_out_of_memory) std::_Exit(fail_for_memory());
    kUsual();
  });
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::signal(SIGXFSZ, SIG_IGN);  // a quota is then an error like a full disk
  report_lack_of_memory();
  try {
    megaloom::take_over_interrupts();
    megaloom::cli::parse_arguments(argc, argv)();
    return std::fflush(stdout) == 0 && std::ferror(stdout) == 0
               ? 0
               : fail(Failure::kEnvironment, "standard output cannot be written");
  } catch (const megaloom::Error& error) {
    return fail(error.failure(), error.what());
  } catch (const std::bad_alloc&) {
    return fail_for_memory();
  } catch (const std::system_error& error) {
    const bool lacks_room = error.code() == std::errc::resource_unavailable_try_again;  // for a thread's stack
    return lacks_room ? fail_for_memory() : fail(Failure::kBug, error.what());
  } catch (const std::exception& error) {
    return fail(Failure::kBug, error.what());
  }
}
