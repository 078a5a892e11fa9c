#include "profiler/measure/diagnosis.h"

#include <unistd.h>

#include "codegen/host_compiler.h"
#include "codegen/nvrtc.h"
#include "core/support/error.h"
#include "core/support/files.h"
#include "core/support/text.h"
#include "profiler/capture/toolkit_library.h"
#include "profiler/measure/probes.h"

namespace megaloom {
namespace {

std::string check_host_compiler() {
  compile_for_emulator("#include \"codegen/device/runtime/math.cuh\"\n");
  return host_compiler();
}

std::string check_cache() {
  const auto folder = cache_folder();
  if (!folder) throw EnvironmentError("there is no home folder");
  make_folder(*folder);
  if (access(folder->c_str(), W_OK) != 0) throw EnvironmentError("{} is read-only", folder->string());
  return *folder;
}

std::string check_counter_rights() {
  const std::string parameters = read_file("/proc/driver/nvidia/params").value_or("");
  if (geteuid() == 0 || parameters.find("RmProfilingAdminOnly: 0") != std::string::npos) return "allowed";
  throw EnvironmentError("for administrators only; timing does not need them");
}

}  // namespace

std::vector<Finding> diagnose() {
  std::vector<Finding> findings;
  const auto examine = [&findings](const char* subject, const char* remedy, const auto& check) {
    try {
      findings.push_back({subject, true, check()});
    } catch (const std::runtime_error& error) {
      findings.push_back({subject, false, error.what(), remedy});
    }
    return findings.back().ok;
  };

  examine("toolkit", "reinstall the CUDA toolkit's NVRTC", [] { return "NVRTC " + nvrtc_version(); });
  examine("emulator", "install g++ 12 or newer, or set CXX", check_host_compiler);
  examine("cache", "set MEGALOOM_CACHE to a folder that you may write", check_cache);
  examine("cublas", "install cuBLAS to get its baseline in bench", [] {
    const ToolkitLibrary library("cublas");
    return "found";
  });
  const char* const without_gpu = "or use --target h100 for predicted times and --device emulator to run";
  if (!examine("driver", fmt::format("install the NVIDIA driver, {}", without_gpu).c_str(),
               [] { return "for CUDA " + runtime::CudaDevice::driver_version(); })) {
    return findings;
  }
  std::unique_ptr<runtime::CudaDevice> device;
  if (!examine("gpu", fmt::format("select an Ampere or newer GPU with CUDA_VISIBLE_DEVICES, {}", without_gpu).c_str(),
               [&] {
                 device = std::make_unique<runtime::CudaDevice>();
                 return fmt::format("{}, {} SMs, {}, {} free{}{}", device->name(), device->workers(),
                                    device->arch().name(), human_bytes(device->free_bytes()),
                                    device->arch().is_proven() ? "" : "; each kernel is checked on its first use",
                                    device->has_watchdog() ? "; it drives a display, so launches are kept short" : "");
               })) {
    return findings;
  }
  Timer timer(*device);
  examine("read rate", "install a driver at least as new as the toolkit",
          [&] { return fmt::format("{:.2f} TB/s", measure_read_rate(*device, timer) / 1e6); });
  examine("cupti", "install CUPTI, and leave Nsight; until then times come from CUDA events", [&] {
    if (!timer.refusal().empty()) throw EnvironmentError("{}", timer.refusal());
    return "times launches";
  });
  examine("counters", "load the driver with NVreg_RestrictProfilingToAdminUsers=0", check_counter_rights);
  examine("timer step", "install a driver at least as new as the toolkit",
          [&] { return fmt::format("{} ns", measure_clock_step(*device)); });
  return findings;
}

}  // namespace megaloom
