#pragma once

#include "cli/report.h"
#include "profiler/trace/trace.h"

namespace megaloom::cli {

void print_profile(const trace::Trace& trace);
Json profile_to_json(const trace::Trace& trace);

void print_difference(const trace::Trace& before, const trace::Trace& after);
Json difference_to_json(const trace::Trace& before, const trace::Trace& after);

}  // namespace megaloom::cli
