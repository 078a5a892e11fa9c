#pragma once

#include <fmt/core.h>

#include <utility>

#include "manifest/error.h"

namespace megaloom {

template <Failure kFailure>
struct ErrorOf : Error {
  template <class... Args>
  explicit ErrorOf(fmt::format_string<Args...> format, Args&&... args)
      : Error(kFailure, fmt::format(format, std::forward<Args>(args)...)) {}
};

using Bug = ErrorOf<Failure::kBug>;
/// One line that names the file, the field and the remedy.
using InputError = ErrorOf<Failure::kInput>;
using WrongResult = ErrorOf<Failure::kWrongResult>;
using EnvironmentError = ErrorOf<Failure::kEnvironment>;

}  // namespace megaloom
