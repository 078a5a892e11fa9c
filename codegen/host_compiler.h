#pragma once

#include "codegen/cache.h"

namespace megaloom {

/// $CXX, or c++.
std::string host_compiler();

/// Compiles the same source that NVRTC gets to a shared library for the emulator, through the cache.
Binary compile_for_emulator(const std::string& source);

}  // namespace megaloom
