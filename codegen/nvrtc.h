#pragma once

#include "codegen/cache.h"
#include "core/ir/plan.h"

namespace megaloom {

/// Through the cache, and with no need of a GPU. Where a newer GPU stands in for the card, the image is that card's
/// PTX, which the driver translates.
Binary compile_cubin(const std::string& source, const Arch& arch);
Binary compile_cubin(const Plan& plan, bool trace = false);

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
