#include "profiler/capture/cupti_library.h"

#include "core/support/error.h"

namespace megaloom {

const ToolkitLibrary& cupti_library() {
  static const ToolkitLibrary kLibrary("cupti");
  return kLibrary;
}

void check_cupti(CUptiResult result, const char* function) {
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

}  // namespace megaloom
