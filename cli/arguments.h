#pragma once

#include <functional>

namespace megaloom::cli {

/// The command that the arguments ask for, ready to run. Asking for help is a command too.
std::function<void()> parse_arguments(int count, const char* const* arguments);

}  // namespace megaloom::cli
