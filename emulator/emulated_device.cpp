#include "emulator/emulated_device.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "core/support/error.h"
#include "emulator/grid.h"

namespace megaloom::emulator {
namespace {

using runtime::Address;
using runtime::KernelCall;

struct Processor {
  int workers;
  Arch arch;
  std::mt19937 random;
  Stacks stacks;
  std::vector<std::function<void(Machine&)>> waiting;  ///< launches whose peers are still to come
};

class Library : public runtime::Module {
 public:
  Library(Processor& processor, std::string_view image)
      : processor_(processor), file_(memfd_create("megaloom-kernel", MFD_CLOEXEC)) {
    // The descriptor stays open: dlopen knows libraries by name, and a reused number would give the old one.
    if (file_ >= 0 && write(file_, image.data(), image.size()) == std::ssize(image)) {
      handle_ = dlopen(fmt::format("/proc/self/fd/{}", file_).c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    if (handle_ != nullptr) return;
    const char* cause = dlerror();
    close(file_);
    throw EnvironmentError("cannot load the emulated kernel: {}", cause != nullptr ? cause : "no memory file");
  }
  ~Library() override {
    dlclose(handle_);
    close(file_);
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;

  void launch(const KernelCall& call) override {
    const auto attach = reinterpret_cast<void (*)(Machine*)>(dlsym(handle_, "megaloom_attach"));
    const auto entry = reinterpret_cast<void (*)(const void*)>(dlsym(handle_, call.entry));
    if (attach == nullptr || entry == nullptr) throw Bug("the emulated kernel has no entry {}", call.entry);
    if (call.shared_bytes > processor_.arch.shared_bytes)
      throw Bug("the kernel takes {} bytes of shared memory, more than {} has", call.shared_bytes,
                processor_.arch.name());

    // Only ranks wait for peers, and their call's arguments will be gone by then.
    const auto kept =
        call.peers > 1 ? std::make_shared<abi::RankArgs>(*static_cast<const abi::RankArgs*>(call.args)) : nullptr;
    processor_.waiting.emplace_back([=](Machine& machine) {
      attach(&machine);
      entry(kept ? kept.get() : call.args);
    });
    if (std::ssize(processor_.waiting) < call.peers) return;
    const auto launches = std::exchange(processor_.waiting, {});
    const int blocks = call.blocks * call.peers;
    const int resident = call.order == KernelCall::Order::kCooperative ? blocks : processor_.workers;
    run_grid(
        {blocks, resident, call.threads, call.shared_bytes, call.peers},
        [&](Machine& machine, int launch) { launches[launch](machine); }, processor_.random, processor_.stacks);
  }

 private:
  Processor& processor_;
  int file_;
  void* handle_ = nullptr;
};

class EmulatedDevice : public runtime::Device {
 public:
  EmulatedDevice(int workers, unsigned seed, const Arch& arch, std::int64_t longest_launch_ns)
      : processor_{workers, arch, std::mt19937(seed)}, longest_launch_ns_(longest_launch_ns) {}

  [[nodiscard]] std::string name() const override { return "the emulator"; }
  [[nodiscard]] int workers() const override { return processor_.workers; }
  [[nodiscard]] Arch arch() const override { return processor_.arch; }
  [[nodiscard]] std::int64_t longest_launch_ns() const override { return longest_launch_ns_; }
  [[nodiscard]] std::int64_t free_bytes() const override { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

  /// All its GPUs have one memory.
  Device& peer(int /*ordinal*/) override { return *this; }

  Address allocate(std::size_t bytes) override {
    auto* memory = static_cast<std::uint16_t*>(::operator new(bytes, kAlignment));
    std::fill_n(memory, bytes / 2, 0x7FC1);  // NaNs of either width that are not the poison
    return reinterpret_cast<Address>(memory);
  }
  void release(Address address) noexcept override { ::operator delete(pointer(address), kAlignment); }
  std::shared_ptr<void> allocate_mapped(std::size_t bytes) override {
    return {::operator new(bytes, kAlignment), [](void* memory) { ::operator delete(memory, kAlignment); }};
  }
  void fill(Address address, std::uint8_t value, std::size_t bytes) override {
    std::memset(pointer(address), value, bytes);
  }
  void upload(Address address, std::span<const std::byte> source) override {
    std::memcpy(pointer(address), source.data(), source.size());
  }
  void download(Address address, std::span<std::byte> destination) override {
    std::memcpy(destination.data(), pointer(address), destination.size());
  }

  [[nodiscard]] abi::TensorMap encode(const abi::MatrixView& matrix) const override {
    abi::TensorMap map{};
    std::memcpy(&map, &matrix, sizeof matrix);
    return map;
  }

  std::unique_ptr<runtime::Module> load(std::string_view image) override {
    return std::make_unique<Library>(processor_, image);
  }
  std::function<void()> record(const std::function<void()>& work) override { return work; }
  void synchronize() override {}
  [[nodiscard]] bool is_idle() const override { return true; }

 private:
  static constexpr std::align_val_t kAlignment{256};
  static void* pointer(Address address) { return reinterpret_cast<void*>(address); }

  Processor processor_;
  std::int64_t longest_launch_ns_;
};

}  // namespace

std::unique_ptr<runtime::Device> make_device(int workers, unsigned seed, const Arch& arch,
                                             std::int64_t longest_launch_ns) {
  return std::make_unique<EmulatedDevice>(workers, seed, arch, longest_launch_ns);
}

}  // namespace megaloom::emulator
