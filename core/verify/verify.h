#pragma once

#include <optional>
#include <string>

#include "core/ir/plan.h"

namespace megaloom {

/// The first flaw in a plan, or nothing. Shares no code with the passes: from regions, events, queue order and
/// placements alone it proves that no wait cycle exists, that every read follows its write, and that no memory is
/// written under a reader, in this step or the next.
std::optional<std::string> find_flaw(const Plan& plan);

}  // namespace megaloom
