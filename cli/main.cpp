#include <csignal>
#include <cstdio>
#include <new>

#include "cli/arguments.h"
#include "core/support/error.h"
#include "core/support/interrupt.h"
#include "core/support/log.h"
#include "runtime/launcher/error.h"

namespace {

using megaloom::Failure;

Failure failure_of(const megaloom::launcher::Error& error) {
  using Kind = megaloom::launcher::Error::Kind;
  if (error.kind() == Kind::kArgument) return Failure::kInput;
  return error.kind() == Kind::kEnvironment ? Failure::kEnvironment : Failure::kBug;
}

int fail(Failure failure, const char* message) {
  megaloom::notice(std::string("error: ") + message);
  return static_cast<int>(failure);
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
  } catch (const megaloom::launcher::Error& error) {
    return fail(failure_of(error), error.what());
  } catch (const std::bad_alloc&) {
    return fail(Failure::kEnvironment, "out of host memory; lower --batch, --context or --layers");
  } catch (const std::exception& error) {
    return fail(Failure::kBug, error.what());
  }
}
