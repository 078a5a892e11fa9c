#pragma once

#include <optional>

#include "profiler/trace/trace.h"

namespace megaloom::trace {

/// The first way in which a trace contradicts itself, or nothing. Analysis and export rely on there being none.
std::optional<std::string> find_contradiction(const Trace& trace);

}  // namespace megaloom::trace
