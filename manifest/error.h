#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>

namespace megaloom {

/// Whose problem a failure is.
enum class Failure : std::uint8_t {
  kBug = 1,
  kInput = 2,
  kWrongResult = 3,
  kSlower = 4,
  kNoisy = 5,
  kEnvironment = 6,  ///< no driver, the wrong card, too little memory
  kHang,             ///< a wait in a kernel timed out; the device is still usable
  kFault,            ///< the device failed, and this process cannot use it again
};

constexpr int exit_code(Failure failure) {
  return static_cast<int>(failure > Failure::kEnvironment ? Failure::kBug : failure);
}

class Error : public std::runtime_error {
 public:
  Error(Failure failure, const std::string& message) : std::runtime_error(message), failure_(failure) {}
  [[nodiscard]] Failure failure() const { return failure_; }

 private:
  Failure failure_;
};

/// For code that bundles ship, which has no fmt.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return std::move(text).str();
}

/// Refuses the caller's input. The message is built only then, so a check that passes allocates nothing.
template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (!holds) throw Error(Failure::kInput, concat(parts...));
}

}  // namespace megaloom
