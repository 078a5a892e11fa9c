#pragma once

#include "runtime/launcher/error.h"

namespace megaloom::bundle {

/// Builds the message only if it throws, so that a step that passes its checks allocates nothing.
template <class... Parts>
void require(bool holds, const Parts&... parts) {
  if (holds) return;
  std::string message;
  const auto append = [&message](const auto& part) {
    if constexpr (std::is_arithmetic_v<std::decay_t<decltype(part)>>) {
      message += std::to_string(part);
    } else {
      message += part;
    }
  };
  (append(parts), ...);
  throw launcher::Error(launcher::Error::Kind::kArgument, message);
}

}  // namespace megaloom::bundle
