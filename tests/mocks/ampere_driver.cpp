// Just enough of libcuda for a program to learn that its GPU is an A100.

#include <cuda.h>

#include <cstdio>
#include <string_view>

namespace {

CUresult succeed() { return CUDA_SUCCESS; }

CUresult get_name(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "NVIDIA A100");
  return CUDA_SUCCESS;
}

CUresult get_attribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 8 : 0;
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
CUresult cuGetProcAddress_v2(const char* symbol, void** function, int /*version*/, cuuint64_t /*flags*/,
                             CUdriverProcAddressQueryResult* /*status*/) {
  *function = reinterpret_cast<void*>(succeed);
  if (std::string_view(symbol) == "cuDeviceGetName") *function = reinterpret_cast<void*>(get_name);
  if (std::string_view(symbol) == "cuDeviceGetAttribute") *function = reinterpret_cast<void*>(get_attribute);
  return CUDA_SUCCESS;
}
