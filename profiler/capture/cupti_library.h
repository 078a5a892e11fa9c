#pragma once

#include <cupti_result.h>

#include "profiler/capture/toolkit_library.h"

namespace megaloom {

/// Throws an EnvironmentError if CUPTI is not installed.
const ToolkitLibrary& cupti_library();

/// Throws an EnvironmentError that says what a refusal means.
void check_cupti(CUptiResult result, const char* function);

#define MEGALOOM_CUPTI(function, ...) check_cupti(MEGALOOM_IMPORT(cupti_library(), function)(__VA_ARGS__), #function)

}  // namespace megaloom
