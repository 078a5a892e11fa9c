#include "runtime/device/cuda_driver.h"

#include <dlfcn.h>
#include <algorithm>
#include <array>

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

Failure failure_of(CUresult result) {
  // Those after which cuda.h says that the context, or the process, must go. By number, since older headers lack some.
  constexpr std::array kSticky = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
  if (std::ranges::count(kSticky, static_cast<int>(result)) > 0) return Failure::kFault;
  const bool is_ours = result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
  return is_ours ? Failure::kBug : Failure::kEnvironment;
}

const Driver& driver() {
  static const Driver kDriver = open_driver();
  return kDriver;
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  throw Error(failure_of(result), std::string("cannot ") + action + ": " + describe(driver(), result));
}

}  // namespace megaloom::runtime
