#pragma once

#include "codegen/cache.h"

namespace megaloom {

/// Compiles for sm_90a, through the cache. Needs no GPU.
Binary compile_cubin(const std::string& source);

/// "13.0"
std::string nvrtc_version();

/// The worst of a cubin's kernels, from ptxas's report.
struct Resources {
  int registers = 0;
  int spill_bytes = 0;
  int stack_bytes = 0;
};
Resources parse_resources(const std::string& log);

}  // namespace megaloom
