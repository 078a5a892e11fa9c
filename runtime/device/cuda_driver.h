#pragma once

#include <cuda.h>

#include "manifest/error.h"
#include "runtime/device/cuda_device.h"

namespace megaloom::runtime {

#define MEGALOOM_DRIVER_FUNCTIONS(X)             \
  X(cuCtxEnablePeerAccess)                       \
  X(cuCtxGetCurrent)                             \
  X(cuCtxSetCurrent)                             \
  X(cuDeviceCanAccessPeer)                       \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetAttribute)                        \
  X(cuDeviceGetCount)                            \
  X(cuDeviceGetName)                             \
  X(cuDeviceGetP2PAttribute)                     \
  X(cuDevicePrimaryCtxRelease)                   \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuDriverGetVersion)                          \
  X(cuEventCreate)                               \
  X(cuEventDestroy)                              \
  X(cuEventElapsedTime)                          \
  X(cuEventRecord)                               \
  X(cuFuncSetAttribute)                          \
  X(cuGetErrorString)                            \
  X(cuGraphDestroy)                              \
  X(cuGraphExecDestroy)                          \
  X(cuGraphInstantiateWithFlags)                 \
  X(cuGraphLaunch)                               \
  X(cuInit)                                      \
  X(cuLaunchKernelEx)                            \
  X(cuMemAlloc)                                  \
  X(cuMemFree)                                   \
  X(cuMemFreeHost)                               \
  X(cuMemHostAlloc)                              \
  X(cuMemGetInfo)                                \
  X(cuMemcpyDtoHAsync)                           \
  X(cuMemcpyHtoDAsync)                           \
  X(cuTensorMapEncodeTiled)                      \
  X(cuMemsetD8Async)                             \
  X(cuModuleGetFunction)                         \
  X(cuModuleLoadData)                            \
  X(cuModuleUnload)                              \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuPointerGetAttribute)                       \
  X(cuStreamBeginCapture)                        \
  X(cuStreamCreate)                              \
  X(cuStreamDestroy)                             \
  X(cuStreamEndCapture)                          \
  X(cuStreamQuery)                               \
  X(cuStreamSynchronize)

/// The CUDA driver, found at run time so that a program starts on a machine without one.
struct Driver {
#define MEGALOOM_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  MEGALOOM_DRIVER_FUNCTIONS(MEGALOOM_DECLARE)
#undef MEGALOOM_DECLARE
};

/// Throws if there is no driver or no GPU.
const Driver& driver();

Failure failure_of(CUresult result);
/// Throws unless `result` is success. `action` completes "cannot ...".
void check(CUresult result, const char* action);

/// The same for a call of the driver, made in a GPU's context.
template <class Function, class... Args>
void call_on(const CudaDevice& gpu, const char* action, Function Driver::* function, Args... args) {
  const CudaDevice::Entered entered(gpu);
  check((driver().*function)(args...), action);
}

}  // namespace megaloom::runtime
