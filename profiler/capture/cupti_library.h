#pragma once

#include <cupti_result.h>

#include "core/support/error.h"
#include "profiler/capture/toolkit_library.h"

namespace megaloom {

/// Throws an EnvironmentError if CUPTI is not installed.
inline const ToolkitLibrary& cupti_library() {
  static const ToolkitLibrary kLibrary("cupti");
  return kLibrary;
}

/// Throws an EnvironmentError that says what a refusal means.
inline void check_cupti(CUptiResult result, const char* function) {
  if (result == CUPTI_SUCCESS) return;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw EnvironmentError("CUPTI serves one tool at a time, and Nsight or a debugger is attached");
  }
  if (result == CUPTI_ERROR_INSUFFICIENT_PRIVILEGES) {
    throw EnvironmentError("the driver keeps counters for administrators (NVreg_RestrictProfilingToAdminUsers)");
  }
  const char* name = "an unknown error";
  MEGALOOM_IMPORT(cupti_library(), cuptiGetResultString)(result, &name);
  throw EnvironmentError("{} failed with {}", function, name);
}

#define MEGALOOM_CUPTI(function, ...) check_cupti(MEGALOOM_IMPORT(cupti_library(), function)(__VA_ARGS__), #function)

}  // namespace megaloom
