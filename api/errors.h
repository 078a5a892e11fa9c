#pragma once

#include "core/support/error.h"
#include "megaloom/megaloom.h"

namespace megaloom::api {

/// Our own exceptions are hidden in this library, so a caller could not catch them by type.
template <class Work>
auto with_public_errors(const Work& work) {
  try {
    return work();
  } catch (const megaloom::Error& error) {
    throw Error(exit_code(error.failure()), error.what());
  } catch (const std::bad_alloc&) {
    throw Error(exit_code(Failure::kEnvironment), "out of host memory");
  } catch (const std::exception& error) {
    throw Error(static_cast<int>(Failure::kBug), error.what());
  }
}

}  // namespace megaloom::api
