// A libcuda whose GPUs are the emulator, so that a built bundle runs unchanged. It finds a cubin's source beside the
// cubin, in the folders of MOCK_BUNDLES. A launch takes 10 us, and stream 100 n + k is of GPU n.
//
// MOCK_SMS      4 by default
// MOCK_ARCH     the compute capability, 90 by default. What such a card lacks is refused
// MOCK_DISPLAY  the GPU has a watchdog
// MOCK_GPUS     1 by default
// MOCK_LINKED   the GPUs can reach each other, and a cooperative launch waits for one on each of the others
// MOCK_UNIFIED  host memory is device memory
// MOCK_STUCK    no stream is ever idle
// MOCK_FAULT    every stream has met an illegal address
// MOCK_LOST_SM  the last block of a cooperative launch starts only when the others have given up on it

#include <cuda.h>
#include <elf.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <set>
#include <sstream>
#include <utility>

#include "codegen/host_compiler.h"
#include "core/support/files.h"
#include "emulator/emulated_device.h"
#include "tests/mocks/emulated_gpus.h"

namespace {

using namespace megaloom;

struct LoadedModule {
  int gpu;
  std::unique_ptr<runtime::Module>
      module;  ///< none without a source: only a probe can be found in it, and does nothing
};

struct Function {
  LoadedModule* owner;
  std::string entry;
};

struct Allocation {
  int gpu;
  std::size_t bytes;
};

struct TimedEvent {
  int gpu;
  double microseconds = 0;
};

using Capture = std::vector<std::function<CUresult()>>;

struct Gpus {
  int sms = std::stoi(environment("MOCK_SMS").value_or("4"));
  int capability = std::stoi(environment("MOCK_ARCH").value_or("90"));
  int count = std::stoi(environment("MOCK_GPUS").value_or("1"));
  bool are_linked = environment("MOCK_LINKED").has_value();
  // Only cooperative launches get the last SM.
  std::unique_ptr<runtime::Device> device = emulator::make_device(std::max(sms - 1, 1), 0);
  std::map<CUdeviceptr, Allocation> allocations;
  std::vector<std::unique_ptr<Function>> functions;
  std::set<std::pair<int, int>> peer_access;  ///< from, to
  std::map<CUstream, Capture> captures;
  std::map<int, double> clocks;
  int current = -1;
  int events = 0;
  std::string calls;
};

Gpus& gpu() {
  static Gpus& only = *new Gpus;  // outlives the program's own statics
  return only;
}

CUcontext context_of(int ordinal) { return reinterpret_cast<CUcontext>(std::intptr_t{ordinal} + 1); }
int gpu_of(CUcontext context) { return static_cast<int>(reinterpret_cast<std::intptr_t>(context)) - 1; }
int gpu_of(CUstream stream) {
  return stream == nullptr ? gpu().current : static_cast<int>(reinterpret_cast<std::intptr_t>(stream) / 100);
}

CUresult note(const std::string& call, CUstream stream = nullptr) {
  gpu().calls += call + (stream != nullptr ? "@" + std::to_string(reinterpret_cast<std::uintptr_t>(stream)) : "") + " ";
  return CUDA_SUCCESS;
}

/// From the CUDA programming guide, and not from our own table.
int most_shared_bytes() {
  const int capability = gpu().capability;
  return 1024 * (capability == 80 ? 163 : (capability >= 90 && capability < 120 ? 227 : 99));
}

/// A cubin's ELF header names its architecture, in a byte that depends on the header's version.
bool is_for_this_gpu(const void* image) {
  const auto* bytes = static_cast<const unsigned char*>(image);
  const int built = bytes[bytes[EI_ABIVERSION] < 8 ? offsetof(Elf64_Ehdr, e_flags) : offsetof(Elf64_Ehdr, e_flags) + 1];
  return bytes[0] != ELFMAG0 || (built / 10 == gpu().capability / 10 && built <= gpu().capability);
}

CUresult load_module(LoadedModule** module, const void* image) {
  if (gpu().current < 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (!is_for_this_gpu(image)) return CUDA_ERROR_NO_BINARY_FOR_GPU;
  *module = new LoadedModule{gpu().current};
  std::istringstream folders(environment("MOCK_BUNDLES").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');) {
    for (std::filesystem::path path : std::filesystem::directory_iterator(folder + "/kernels")) {
      const std::string cubin = path.extension() == ".cubin" ? read_file(path).value_or("") : "";
      if (cubin.empty() ||
          std::ranges::mismatch(cubin, std::views::counted(static_cast<const char*>(image), std::ssize(cubin))).in1 !=
              cubin.end())
        continue;
      const std::string source = read_file(path.replace_extension(".cu")).value_or("");
      (*module)->module = gpu().device->load(compile_for_emulator(source).image);
      return note("load");
    }
  }
  return note("load");
}

CUresult launch(const CUlaunchConfig* config, CUfunction function, void** arguments, void** /*extra*/) {
  const bool is_cooperative = config->numAttrs > 0 && config->attrs[0].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  const Function& called = *reinterpret_cast<Function*>(function);
  if (called.owner->gpu != gpu().current) return CUDA_ERROR_INVALID_HANDLE;
  if (static_cast<int>(config->sharedMemBytes) > most_shared_bytes()) return CUDA_ERROR_INVALID_VALUE;
  if (config->numAttrs > 0 && !is_cooperative && gpu().capability < 90) return CUDA_ERROR_NOT_SUPPORTED;
  const int peers = is_cooperative && gpu().are_linked ? gpu().count : 1;
  if (std::ssize(gpu().peer_access) < peers * (peers - 1)) return CUDA_ERROR_ILLEGAL_ADDRESS;
  if (gpu().captures.contains(config->hStream)) return CUDA_ERROR_NOT_SUPPORTED;  // its arguments would not last
  return mock::enqueue("launch", config->hStream, 10, [&] {
    // A timer only repeats steps that have been checked, which would take the emulator long.
    if (!called.owner->module || gpu().events > 0) return;
    const bool has_all_sms = is_cooperative && !environment("MOCK_LOST_SM");
    called.owner->module->launch(
        {called.entry.c_str(), static_cast<int>(config->gridDimX), static_cast<int>(config->sharedMemBytes),
         has_all_sms ? runtime::KernelCall::Order::kCooperative : runtime::KernelCall::Order::kPlain, arguments[0],
         static_cast<int>(config->blockDimX), peers});
  });
}

CUresult find_pointer(void* /*value*/, CUpointer_attribute /*attribute*/, const void* data) {
  const int owner = mock::owner_of(data, 1);
  const bool is_reached = owner >= 0 && (owner == gpu().current || gpu().peer_access.contains({gpu().current, owner}));
  return is_reached || environment("MOCK_UNIFIED") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

template <class Value>
CUresult give(Value* place, std::type_identity_t<Value> value) {
  *place = std::move(value);
  return CUDA_SUCCESS;
}

CUresult copy(void* to, const void* from, std::size_t bytes, CUstream stream) {
  return mock::enqueue("copy", stream, 0, [=] { std::memcpy(to, from, bytes); });
}

CUresult launch_graph(const Capture* graph) {
  for (const std::function<CUresult()>& call : *graph) {
    if (const CUresult result = call(); result != CUDA_SUCCESS) return result;
  }
  return CUDA_SUCCESS;
}

template <class Object>
CUresult destroy(Object* object) {
  delete object;
  return CUDA_SUCCESS;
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
      {"cuDeviceGetCount", pointer_to([](int* count) { return give(count, gpu().count); })},
      {"cuDeviceCanAccessPeer", pointer_to([](int* can) { return give(can, gpu().are_linked ? 1 : 0); })},
      {"cuDeviceGetP2PAttribute", pointer_to([](int* value) { return give(value, 1); })},
      {"cuCtxEnablePeerAccess", pointer_to([](CUcontext other) {
         const bool is_new = gpu().peer_access.emplace(gpu().current, gpu_of(other)).second;
         return is_new ? CUDA_SUCCESS : CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
       })},
      {"cuMemGetInfo", pointer_to([](std::size_t* free) { return give(free, std::size_t{1} << 28); })},
      {"cuDeviceGetName", pointer_to([](char* name, int size, CUdevice) {
         std::snprintf(name, size, "%s", gpu().capability == 90 ? "H100" : "another card");
         return CUDA_SUCCESS;
       })},
      {"cuDeviceGetAttribute", pointer_to([](int* value, CUdevice_attribute attribute, CUdevice) {
         if (attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(value, gpu().sms);
         if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) return give(value, gpu().capability / 10);
         if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) return give(value, gpu().capability % 10);
         return give(value,
                     attribute == CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT && environment("MOCK_DISPLAY") ? 1 : 0);
       })},
      {"cuDevicePrimaryCtxRetain",
       pointer_to([](CUcontext* context, CUdevice device) { return give(context, context_of(device)); })},
      {"cuCtxGetCurrent", pointer_to([](CUcontext* context) { return give(context, context_of(gpu().current)); })},
      {"cuCtxSetCurrent", pointer_to([](CUcontext context) { return give(&gpu().current, gpu_of(context)); })},
      {"cuMemAlloc", pointer_to([](CUdeviceptr* address, std::size_t bytes) {
         if (gpu().current < 0) return CUDA_ERROR_INVALID_CONTEXT;
         gpu().allocations[*address = gpu().device->allocate(bytes)] = {gpu().current, bytes};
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
      {"cuMemFreeHost", pointer_to([](runtime::Address memory) {
         gpu().device->release(memory);
         return note("free");
       })},
      {"cuMemcpyHtoDAsync", pointer_to(copy)},
      {"cuMemcpyDtoHAsync", pointer_to(copy)},
      {"cuMemsetD8Async", pointer_to([](void* to, unsigned char value, std::size_t bytes, CUstream stream) {
         return mock::enqueue("fill", stream, 0, [=] { std::memset(to, value, bytes); });
       })},
      {"cuTensorMapEncodeTiled", pointer_to([](abi::TensorMap* map, int, int, runtime::Address address,
                                               const cuuint64_t* sizes, const cuuint64_t* strides, const int* box) {
         if (gpu().capability < 90) return CUDA_ERROR_NOT_SUPPORTED;
         return give(map, gpu().device->encode({address, static_cast<abi::u32>(strides[0]), static_cast<int>(sizes[1]),
                                                static_cast<int>(sizes[0]), box[1]}));
       })},
      {"cuPointerGetAttribute", pointer_to(find_pointer)},
      {"cuModuleLoadData", pointer_to(load_module)},
      {"cuModuleUnload", pointer_to(destroy<LoadedModule>)},
      {"cuModuleGetFunction", pointer_to([](Function** function, LoadedModule* module, const char* entry) {
         if (!module->module && !std::string_view(entry).ends_with("_probe")) return CUDA_ERROR_NOT_FOUND;
         *function = gpu().functions.emplace_back(std::make_unique<Function>(Function{module, entry})).get();
         return note("find");
       })},
      {"cuOccupancyMaxActiveBlocksPerMultiprocessor", pointer_to([](int* blocks) { return give(blocks, 1); })},
      {"cuLaunchKernelEx", pointer_to(launch)},
      {"cuStreamSynchronize", pointer_to([](CUstream stream) { return note("wait", stream); })},
      {"cuStreamQuery", pointer_to([] {
         if (environment("MOCK_FAULT")) return CUDA_ERROR_ILLEGAL_ADDRESS;
         return environment("MOCK_STUCK") ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
       })},
      {"cuStreamCreate", pointer_to([](std::intptr_t* stream) { return give(stream, 100 * gpu().current + 1); })},
      {"cuStreamBeginCapture", pointer_to([](CUstream stream) { return give(&gpu().captures[stream], {}); })},
      {"cuStreamEndCapture", pointer_to([](CUstream stream, Capture** graph) {
         return give(graph, new Capture(std::move(gpu().captures.extract(stream).mapped())));
       })},
      {"cuGraphInstantiateWithFlags",
       pointer_to([](Capture** instance, const Capture* graph) { return give(instance, new Capture(*graph)); })},
      {"cuGraphLaunch", pointer_to(launch_graph)},
      {"cuGraphDestroy", pointer_to(destroy<Capture>)},
      {"cuGraphExecDestroy", pointer_to(destroy<Capture>)},
      {"cuEventCreate", pointer_to([](TimedEvent** event) {
         ++gpu().events;
         return give(event, new TimedEvent{gpu().current});
       })},
      {"cuEventDestroy", pointer_to([](TimedEvent* event) {
         --gpu().events;
         return destroy(event);
       })},
      {"cuEventRecord", pointer_to([](TimedEvent* event, CUstream stream) {
         if (event->gpu != gpu_of(stream)) return CUDA_ERROR_INVALID_HANDLE;
         return mock::enqueue("mark", stream, 0, [event] { event->microseconds = gpu().clocks[event->gpu]; });
       })},
      {"cuEventElapsedTime", pointer_to([](float* milliseconds, const TimedEvent* start, const TimedEvent* end) {
         return give(milliseconds, static_cast<float>((end->microseconds - start->microseconds) / 1e3));
       })},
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

int mock::current_gpu() { return gpu().current; }

int mock::owner_of(const void* data, std::size_t bytes) {
  const auto address = reinterpret_cast<CUdeviceptr>(data);
  const auto next = gpu().allocations.upper_bound(address);
  if (next == gpu().allocations.begin()) return -1;
  const auto& [start, allocation] = *std::prev(next);
  return address + bytes <= start + allocation.bytes ? allocation.gpu : -1;
}

CUresult mock::enqueue(const std::string& call, CUstream stream, float microseconds,
                       const std::function<void()>& work) {
  if (gpu().current < 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (gpu_of(stream) != gpu().current) return CUDA_ERROR_INVALID_HANDLE;
  if (gpu().captures.contains(stream)) {
    gpu().captures[stream].emplace_back([=] { return enqueue(call, stream, microseconds, work); });
    return CUDA_SUCCESS;
  }
  work();
  gpu().clocks[gpu().current] += microseconds * (gpu().current + 1);
  return note(call, stream);
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
CUresult cuGetProcAddress_v2(const char* symbol, void** function, int /*version*/, cuuint64_t /*flags*/,
                             CUdriverProcAddressQueryResult* /*status*/) {
  const auto found = functions().find(symbol);
  return give(function, found != functions().end() ? found->second : pointer_to([] { return note("other"); }));
}
