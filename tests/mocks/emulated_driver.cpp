// A libcuda whose GPU is the emulator, so that a built bundle runs unchanged. It finds a cubin's source beside the
// cubin, in the folders of MOCK_BUNDLES. It has MOCK_SMS SMs, 4 by default. With MOCK_UNIFIED, host memory is device
// memory.

#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <sstream>
#include <utility>

#include "codegen/host_compiler.h"
#include "core/support/files.h"
#include "runtime/emulator/emulated_device.h"

namespace {

using namespace megaloom;

struct Function {
  launcher::Module* module;
  std::string entry;
};

struct Gpu {
  int sms = std::stoi(environment("MOCK_SMS").value_or("4"));
  int count = std::stoi(environment("MOCK_GPUS").value_or("1"));  ///< none can reach another
  std::unique_ptr<launcher::Device> device = emulator::make_device(sms, 0);
  std::map<CUdeviceptr, std::size_t> allocations;
  std::vector<std::unique_ptr<Function>> functions;
  CUcontext current = nullptr;
  std::string calls;
};

Gpu& gpu() {
  static Gpu& only = *new Gpu;  // outlives the program's own statics
  return only;
}

CUresult note(const char* call, CUstream stream = nullptr) {
  gpu().calls += call + (stream != nullptr ? "@" + std::to_string(reinterpret_cast<std::uintptr_t>(stream)) : "") + " ";
  return CUDA_SUCCESS;
}

CUresult load_module(CUmodule* module, const void* image) {
  std::istringstream folders(environment("MOCK_BUNDLES").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    for (std::filesystem::path path : std::filesystem::directory_iterator(folder + "/kernels")) {
      const std::string cubin = path.extension() == ".cubin" ? read_file(path).value_or("") : "";
      if (cubin.empty() ||
          std::ranges::mismatch(cubin, std::views::counted(static_cast<const char*>(image), std::ssize(cubin))).in1 !=
              cubin.end())
        continue;
      const std::string source = read_file(path.replace_extension(".cu")).value_or("");
      *module = reinterpret_cast<CUmodule>(gpu().device->load(compile_for_emulator(source).image).release());
      return note("load");
    }
  }
  return CUDA_ERROR_INVALID_IMAGE;
}

CUresult launch(const CUlaunchConfig* config, CUfunction function, void** arguments, void** /*extra*/) {
  const bool is_cooperative = config->numAttrs > 0 && config->attrs[0].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  const auto& [module, entry] = *reinterpret_cast<Function*>(function);
  module->launch({entry.c_str(), static_cast<int>(config->gridDimX), static_cast<int>(config->sharedMemBytes),
                  is_cooperative ? launcher::KernelCall::Order::kCooperative : launcher::KernelCall::Order::kPlain,
                  arguments[0], static_cast<int>(config->blockDimX)});
  return note("launch", config->hStream);
}

CUresult find_pointer(void* /*value*/, CUpointer_attribute /*attribute*/, CUdeviceptr address) {
  const auto next = gpu().allocations.upper_bound(address);
  const bool is_known = next != gpu().allocations.begin() && address < std::prev(next)->first + std::prev(next)->second;
  return is_known || environment("MOCK_UNIFIED") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

template <class Value>
CUresult give(Value* place, std::type_identity_t<Value> value) {
  *place = value;
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, std::size_t bytes, CUstream stream) {
  std::memcpy(to, from, bytes);
  return note("copy", stream);
}

template <class Call>
void* pointer_to(Call call) {
  return reinterpret_cast<void*>(+call);
}

const std::map<std::string_view, void*>& functions() {
  static const std::map<std::string_view, void*> kFunctions = {
      {"cuDeviceGet", pointer_to([](CUdevice* device, int ordinal) {
         return ordinal >= 0 && ordinal < gpu().count ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
       })},
      {"cuMemGetInfo", pointer_to([](std::size_t* free) { return give(free, std::size_t{1} << 32); })},
      {"cuDeviceGetName",
       pointer_to([](char* name, int size, CUdevice) { return copy(name, "H100", std::min(size, 5), nullptr); })},
      {"cuDeviceGetAttribute", pointer_to([](int* value, CUdevice_attribute attribute, CUdevice) {
         if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, gpu().sms);
         return give(value, attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0);
       })},
      {"cuDevicePrimaryCtxRetain",
       pointer_to([](CUcontext* context, CUdevice) { return give(context, reinterpret_cast<CUcontext>(&gpu())); })},
      {"cuCtxGetCurrent", pointer_to([](CUcontext* context) { return give(context, gpu().current); })},
      {"cuCtxSetCurrent", pointer_to([](CUcontext context) { return give(&gpu().current, context); })},
      {"cuMemAlloc", pointer_to([](CUdeviceptr* address, std::size_t bytes) {
         gpu().allocations[*address = gpu().device->allocate(bytes)] = bytes;
         return note("allocate");
       })},
      {"cuMemFree", pointer_to([](CUdeviceptr address) {
         if (gpu().allocations.erase(address) == 0) std::abort();
         gpu().device->release(address);
         return note("free");
       })},
      {"cuMemHostAlloc", pointer_to([](void** memory, std::size_t bytes, unsigned) {
         return give(memory, reinterpret_cast<void*>(gpu().device->allocate(bytes)));
       })},
      {"cuMemFreeHost", pointer_to([](launcher::Address memory) {
         gpu().device->release(memory);
         return note("free");
       })},
      {"cuMemcpyHtoDAsync", pointer_to(copy)},
      {"cuMemcpyDtoHAsync", pointer_to(copy)},
      {"cuMemsetD8Async", pointer_to([](void* to, unsigned char value, std::size_t bytes, CUstream stream) {
         std::memset(to, value, bytes);
         return note("fill", stream);
       })},
      {"cuPointerGetAttribute", pointer_to(find_pointer)},
      {"cuModuleLoadData", pointer_to(load_module)},
      {"cuModuleUnload", pointer_to([](launcher::Module* module) {
         delete module;
         return note("unload");
       })},
      {"cuModuleGetFunction", pointer_to([](Function** function, launcher::Module* module, const char* entry) {
         *function = gpu().functions.emplace_back(std::make_unique<Function>(Function{module, entry})).get();
         return note("find");
       })},
      {"cuOccupancyMaxActiveBlocksPerMultiprocessor", pointer_to([](int* blocks) { return give(blocks, 1); })},
      {"cuLaunchKernelEx", pointer_to(launch)},
      {"cuStreamSynchronize", pointer_to([](CUstream stream) { return note("wait", stream); })},
      // These two are for tests.
      {"mockTakeCalls", pointer_to([](char* text, std::size_t size) {
         std::snprintf(text, size, "%s", std::exchange(gpu().calls, "").c_str());
         return CUDA_SUCCESS;
       })},
      {"mockAllocations",
       pointer_to([](int* count) { return give(count, static_cast<int>(gpu().allocations.size())); })}};
  return kFunctions;
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
CUresult cuGetProcAddress_v2(const char* symbol, void** function, int /*version*/, cuuint64_t /*flags*/,
                             CUdriverProcAddressQueryResult* /*status*/) {
  const auto found = functions().find(symbol);
  return give(function, found != functions().end() ? found->second : pointer_to([] { return note("other"); }));
}
