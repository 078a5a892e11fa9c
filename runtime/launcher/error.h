#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace megaloom::launcher {

class Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    kArgument,     ///< the caller asked for something that the kernel was not made for
    kEnvironment,  ///< no driver, the wrong card, too little memory
    kHang,         ///< a wait timed out; the device is still usable
    kFault,        ///< the device failed, and this process cannot use it again
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace megaloom::launcher
