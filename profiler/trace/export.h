#pragma once

#include "profiler/trace/trace.h"

namespace megaloom::trace {

/// Chrome trace JSON, which Perfetto opens: a track per SM and role, with no overlap on any, and an arrow from each
/// task's last producer.
std::string to_perfetto(const Trace& trace);

/// A row per span.
std::string to_csv(const Trace& trace);

/// Quoted, and with an apostrophe in front of anything that a spreadsheet would run as a formula.
std::string csv_text(std::string_view text);

}  // namespace megaloom::trace
