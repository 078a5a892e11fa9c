#include "runtime/device/cuda_driver.h"

#include <dlfcn.h>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace {

/// The signatures that we call. Asking for the toolkit's own version would return newer ones under the same names.
constexpr int kApiVersion = 12000;

std::string describe(const Driver& api, CUresult result) {
  const char* text = nullptr;
  api.cuGetErrorString(result, &text);
  return text != nullptr ? text : "error " + std::to_string(result);
}

Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (library == nullptr) {
    throw Error(Failure::kEnvironment, "no NVIDIA driver (libcuda.so.1) is installed");
  }
  const auto get_address = reinterpret_cast<decltype(&cuGetProcAddress_v2)>(dlsym(library, "cuGetProcAddress_v2"));
  const auto find = [get_address](const char* name, auto& function) {
    void* address = nullptr;
    if (get_address != nullptr) get_address(name, &address, kApiVersion, CU_GET_PROC_ADDRESS_DEFAULT, nullptr);
    if (address == nullptr) {
      throw Error(Failure::kEnvironment, std::string("the NVIDIA driver lacks ") + name + "; install a newer one");
    }
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(address);
  };
  Driver api;
#define MEGALOOM_FIND(name) find(#name, api.name);
  MEGALOOM_DRIVER_FUNCTIONS(MEGALOOM_FIND)
#undef MEGALOOM_FIND
  if (const CUresult result = api.cuInit(0); result != CUDA_SUCCESS) {
    throw Error(Failure::kEnvironment, "the NVIDIA driver offers no GPU: " + describe(api, result));
  }
  return api;
}

}  // namespace

const Driver& driver() {
  static const Driver kDriver = open_driver();
  return kDriver;
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  // From 700 on, the codes are those of a kernel that went wrong.
  const bool fault = (result >= CUDA_ERROR_ILLEGAL_ADDRESS && result <= CUDA_ERROR_LAUNCH_FAILED) ||
                     result == CUDA_ERROR_INVALID_VALUE;
  throw Error(fault ? Failure::kFault : Failure::kEnvironment,
              std::string("cannot ") + action + ": " + describe(driver(), result));
}

}  // namespace megaloom::runtime
