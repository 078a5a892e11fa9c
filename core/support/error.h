#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <utility>

namespace megaloom {

/// Whose problem a failure is. The values are the process's exit codes.
enum class Failure : std::uint8_t { kBug = 1, kInput = 2, kWrongResult = 3, kSlower = 4, kNoisy = 5, kEnvironment = 6 };

class Error : public std::runtime_error {
 public:
  Error(Failure failure, const std::string& message) : std::runtime_error(message), failure_(failure) {}
  [[nodiscard]] Failure failure() const { return failure_; }

 private:
  Failure failure_;
};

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
