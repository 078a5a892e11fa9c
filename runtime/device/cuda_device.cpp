#include "runtime/device/cuda_device.h"

#include <array>
#include <bit>
#include <map>

#include "manifest/error.h"
#include "runtime/device/cuda_driver.h"

namespace megaloom::runtime {
namespace {

class CudaModule : public Module {
 public:
  CudaModule(const CudaDevice& device, std::string_view cubin) : device_(device) {
    check(driver().cuModuleLoadData(&module_, cubin.data()),  // NOLINT(bugprone-suspicious-stringview-data-usage)
          "load the kernel (is the driver older than the CUDA toolkit?)");
  }
  ~CudaModule() override {
    const CudaDevice::Entered entered(device_);
    driver().cuModuleUnload(module_);
  }
  CudaModule(const CudaModule&) = delete;
  CudaModule& operator=(const CudaModule&) = delete;

  void prepare(const KernelCall& call) override {
    const CudaDevice::Entered entered(device_);
    function_for(call);
  }

  void launch(const KernelCall& call) override {
    const CudaDevice::Entered entered(device_);
    CUlaunchAttribute order{};
    if (call.order == KernelCall::Order::kCooperative) {
      order.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
      order.value.cooperative = 1;
    } else if (call.order == KernelCall::Order::kDependent) {
      order.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
      order.value.programmaticStreamSerializationAllowed = 1;
    }
    CUlaunchConfig config = {.gridDimY = 1, .gridDimZ = 1, .blockDimY = 1, .blockDimZ = 1, .hStream = device_.stream()};
    config.gridDimX = call.blocks;
    config.blockDimX = call.threads;
    config.sharedMemBytes = call.shared_bytes;
    config.attrs = &order;
    config.numAttrs = call.order == KernelCall::Order::kPlain ? 0 : 1;
    void* args = const_cast<void*>(call.args);
    check(driver().cuLaunchKernelEx(&config, function_for(call), &args, nullptr), "launch the kernel");
  }

 private:
  struct Entry {
    CUfunction function = nullptr;
    int shared_bytes = -1;
    int resident_blocks = 0;
  };

  CUfunction function_for(const KernelCall& call) {
    const auto known = entries_.find(call.entry);
    Entry& entry = known != entries_.end() ? known->second : entries_[call.entry];
    if (call.shared_bytes > entry.shared_bytes) {
      check(driver().cuModuleGetFunction(&entry.function, module_, call.entry), "find the kernel's entry");
      check(driver().cuFuncSetAttribute(entry.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                        call.shared_bytes),
            "reserve shared memory");
      check(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&entry.resident_blocks, entry.function, call.threads,
                                                                 call.shared_bytes),
            "check occupancy");
      entry.resident_blocks *= device_.workers();
      entry.shared_bytes = call.shared_bytes;
    }
    if (call.order == KernelCall::Order::kCooperative && call.blocks > entry.resident_blocks) {
      throw Error(Failure::kEnvironment,
                  concat("the kernel needs ", call.blocks, " resident blocks and ", device_.name(), " holds ",
                         entry.resident_blocks, "; compile it for this card"));
    }
    return entry.function;
  }

  const CudaDevice& device_;
  CUmodule module_ = nullptr;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace

CudaDevice::CudaDevice(int ordinal) : ordinal_(ordinal) {
  check(driver().cuDeviceGet(&device_, ordinal), ("open GPU " + std::to_string(ordinal)).c_str());
  std::array<char, 256> text{};
  check(driver().cuDeviceGetName(text.data(), text.size(), device_), "name the GPU");
  name_ = text.data();
  const auto attribute = [this](CUdevice_attribute which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, device_), "query the GPU");
    return value;
  };
  const int capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                         attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  const std::optional<Arch> arch = find_arch(capability);
  if (!arch) {
    throw Error(Failure::kEnvironment,
                concat(name_, " has compute capability ", dotted(capability),
                       "; the kernels need Ampere, Ada, Hopper or Blackwell: ", known_capabilities()));
  }
  arch_ = *arch;
  // Far from any watchdog's limit, and short enough that the desktop stays usable.
  if (attribute(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT) != 0) longest_launch_ns_ = 20'000'000;
  workers_ = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);

  check(driver().cuDevicePrimaryCtxRetain(&context_, device_), "create a context");
}

CudaDevice::CudaDevice() : CudaDevice(0) {
  check(driver().cuCtxSetCurrent(context_), "enter the context");
  create_stream();
}

CudaDevice::~CudaDevice() {
  if (owns_stream_) driver().cuStreamDestroy(stream_);
  driver().cuDevicePrimaryCtxRelease(device_);
}

void CudaDevice::create_stream() {
  call_on(*this, "create a stream", &Driver::cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  owns_stream_ = true;
}

CudaDevice::Entered::Entered(const CudaDevice& device) noexcept {
  driver().cuCtxGetCurrent(&before_);
  switches_ = before_ != device.context_;
  if (switches_) driver().cuCtxSetCurrent(device.context_);
}

CudaDevice::Entered::~Entered() {
  if (switches_) driver().cuCtxSetCurrent(before_);
}

void CudaDevice::stand_in_for(const Arch& card) {
  if (card == arch_) return;
  if (card.shared_bytes > arch_.shared_bytes || (card.has_bulk_copy && !arch_.has_bulk_copy) ||
      (card.has_wgmma && !arch_.has_wgmma)) {
    throw Error(Failure::kEnvironment, concat(name_, " lacks the instructions or the shared memory of ", card.name(),
                                              "; --device emulator runs any card's code"));
  }
  const int own = arch_.capability;
  arch_ = card;
  arch_.stand_in = own;
}

CudaDevice& CudaDevice::peer(int ordinal) {
  if (ordinal == ordinal_) return *this;
  if (peers_.contains(ordinal)) return *peers_.at(ordinal);
  auto made = std::make_unique<CudaDevice>(ordinal);
  connect(*made);
  for (const auto& [number, other] : peers_) other->connect(*made);
  made->create_stream();
  return *(peers_[ordinal] = std::move(made));
}

void CudaDevice::connect(const CudaDevice& other) const {
  for (const auto& [from, to] : {std::pair(this, &other), std::pair(&other, this)}) {
    int can_access = 0;
    int has_atomics = 0;
    check(driver().cuDeviceCanAccessPeer(&can_access, from->device_, to->device_), "query peer access");
    if (can_access != 0)
      check(driver().cuDeviceGetP2PAttribute(&has_atomics, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
                                             from->device_, to->device_),
            "query peer access");
    if (has_atomics == 0) {
      throw Error(Failure::kEnvironment, "GPU " + std::to_string(from->ordinal_) +
                                             " has no peer access with atomics to GPU " + std::to_string(to->ordinal_) +
                                             "; choose GPUs that NVLink joins, or let the ranks share one");
    }
    const Entered entered(*from);
    const CUresult result = driver().cuCtxEnablePeerAccess(to->context_, 0);
    if (result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) check(result, "enable peer access");
  }
}

void CudaDevice::require_reach(const std::string& name, const void* data, std::size_t bytes) const {
  if (bytes == 0) return;
  const Entered entered(*this);
  for (const std::size_t offset : {std::size_t{0}, bytes - 1}) {
    CUdeviceptr seen = 0;
    const CUresult result =
        driver().cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address_of(data) + offset);
    require(result == CUDA_SUCCESS, name, " is not ", bytes, " bytes of device memory that GPU ", ordinal_, " reaches");
  }
}

int CudaDevice::count() {
  int gpus = 0;
  check(driver().cuDeviceGetCount(&gpus), "count the GPUs");
  return gpus;
}

std::int64_t CudaDevice::free_bytes() const {
  std::size_t available = 0;
  std::size_t total = 0;
  call_on(*this, "query free memory", &Driver::cuMemGetInfo, &available, &total);
  return static_cast<std::int64_t>(available);
}

std::string CudaDevice::driver_version() {
  int version = 0;
  check(driver().cuDriverGetVersion(&version), "query the driver");
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

Address CudaDevice::allocate(std::size_t bytes) {
  CUdeviceptr address = 0;
  call_on(*this, concat("allocate ", bytes, " bytes on the GPU").c_str(), &Driver::cuMemAlloc, &address, bytes);
  return address;
}

void CudaDevice::release(Address address) noexcept {
  const Entered entered(*this);
  driver().cuMemFree(address);
}

std::shared_ptr<void> CudaDevice::allocate_mapped(std::size_t bytes) {
  void* memory = nullptr;
  call_on(*this, "allocate mapped host memory", &Driver::cuMemHostAlloc, &memory, bytes,
          CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE);
  const auto release_mapped = [this](void* own) {
    const Entered again(*this);
    driver().cuMemFreeHost(own);
  };
  return {memory, release_mapped};
}

bool CudaDevice::is_idle() const {
  const Entered entered(*this);
  const CUresult result = driver().cuStreamQuery(stream_);
  if (result != CUDA_ERROR_NOT_READY) check(result, "finish the GPU's work");
  return result == CUDA_SUCCESS;
}

void CudaDevice::fill(Address address, std::uint8_t value, std::size_t bytes) {
  call_on(*this, "fill GPU memory", &Driver::cuMemsetD8Async, address, value, bytes, stream_);
}

abi::TensorMap CudaDevice::encode(const abi::MatrixView& matrix) const {
  const std::array<cuuint64_t, 2> sizes = {static_cast<cuuint64_t>(matrix.columns),
                                           static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t stride = matrix.row_stride;
  const std::array<cuuint32_t, 2> box = {64, static_cast<cuuint32_t>(matrix.box_rows)};
  const std::array<cuuint32_t, 2> steps = {1, 1};
  CUtensorMap map;
  call_on(*this, "describe a matrix to the copy engine", &Driver::cuTensorMapEncodeTiled, &map,
          CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, reinterpret_cast<void*>(matrix.address), sizes.data(), &stride,
          box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
          CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return std::bit_cast<abi::TensorMap>(map);
}

void CudaDevice::upload(Address address, std::span<const std::byte> source) {
  call_on(*this, "copy to the GPU", &Driver::cuMemcpyHtoDAsync, address, source.data(), source.size(), stream_);
}

void CudaDevice::download(Address address, std::span<std::byte> destination) {
  call_on(*this, "copy from the GPU", &Driver::cuMemcpyDtoHAsync, destination.data(), address, destination.size(),
          stream_);
  synchronize();
}

std::unique_ptr<Module> CudaDevice::load(std::string_view image) {
  const Entered entered(*this);
  return std::make_unique<CudaModule>(*this, image);
}

std::function<void()> CudaDevice::record(const std::function<void()>& work) {
  const Entered entered(*this);
  CUgraph graph = nullptr;
  check(driver().cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_RELAXED), "begin a graph");
  try {
    work();
  } catch (...) {
    if (driver().cuStreamEndCapture(stream_, &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw;
  }
  check(driver().cuStreamEndCapture(stream_, &graph), "end a graph");
  CUgraphExec instance = nullptr;
  const CUresult result = driver().cuGraphInstantiateWithFlags(&instance, graph, 0);
  driver().cuGraphDestroy(graph);
  check(result, "instantiate a graph");
  const std::shared_ptr<CUgraphExec_st> owner(instance, driver().cuGraphExecDestroy);
  return [owner, this] { call_on(*this, "launch a graph", &Driver::cuGraphLaunch, owner.get(), stream_); };
}

void CudaDevice::synchronize() { call_on(*this, "finish the GPU's work", &Driver::cuStreamSynchronize, stream_); }

}  // namespace megaloom::runtime
