#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "manifest/abi.h"
#include "manifest/arch.h"
#include "manifest/error.h"

namespace megaloom::runtime {

using Address = std::uint64_t;

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

struct KernelCall {
  enum class Order : std::uint8_t {
    kPlain,
    kCooperative,  ///< all blocks run at once, or the launch is refused
    kDependent,    ///< may start before the previous kernel ends
  };

  const char* entry = nullptr;
  int blocks = 1;
  int shared_bytes = 0;
  Order order = Order::kPlain;
  const void* args = nullptr;  ///< the kernel's one argument; copied by the call
  int threads = abi::kBlockThreads;
  int peers = 1;  ///< launches, each on a device of its own, that wait for each other
};

class Module {
 public:
  virtual ~Module() = default;
  /// Does now whatever the first such launch would have to, and fails if it could not run.
  virtual void prepare(const KernelCall& /*call*/) {}
  virtual void launch(const KernelCall& call) = 0;
};

/// A GPU, or the emulator. Work runs in the order given. It must outlive its modules and buffers.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual int workers() const = 0;
  /// That its kernels are planned and compiled for.
  [[nodiscard]] virtual Arch arch() const = 0;
  [[nodiscard]] Chip chip() const { return {workers(), arch()}; }
  /// For which a launch should go on taking steps, or 0 for no limit. Where a GPU drives a display, a watchdog ends any
  /// launch that takes seconds.
  [[nodiscard]] virtual std::int64_t longest_launch_ns() const = 0;
  [[nodiscard]] bool has_watchdog() const { return longest_launch_ns() > 0; }
  [[nodiscard]] virtual std::int64_t free_bytes() const = 0;

  /// The device of this number, which lives as long as this one and can reach the memory of every other that was asked
  /// for.
  virtual Device& peer(int ordinal) = 0;

  virtual Address allocate(std::size_t bytes) = 0;
  virtual void release(Address address) noexcept = 0;
  /// Host memory that a running kernel can read and write, at the same address.
  virtual std::shared_ptr<void> allocate_mapped(std::size_t bytes) = 0;
  virtual void fill(Address address, std::uint8_t value, std::size_t bytes) = 0;
  /// The source may be reused as soon as this returns.
  virtual void upload(Address address, std::span<const std::byte> source) = 0;
  /// Waits for all work before it.
  virtual void download(Address address, std::span<std::byte> destination) = 0;

  [[nodiscard]] virtual abi::TensorMap encode(const abi::MatrixView& matrix) const = 0;

  virtual std::unique_ptr<Module> load(std::string_view image) = 0;
  /// Returns a function that repeats the launches of `work` as one graph.
  virtual std::function<void()> record(const std::function<void()>& work) = 0;
  virtual void synchronize() = 0;
  [[nodiscard]] virtual bool is_idle() const = 0;
};

/// Device memory that a caller has lent, and that buffers are cut from.
class Workspace {
 public:
  static constexpr std::size_t kAlignment = 256;
  static std::size_t rounded(std::size_t bytes) { return (bytes + kAlignment - 1) / kAlignment * kAlignment; }

  Workspace(Address start, std::size_t bytes) : next_(start), end_(start + bytes) {}

  Address take(std::size_t bytes) {
    if (bytes > end_ - next_) throw Error(Failure::kBug, "the kernels need more workspace than they asked for");
    return std::exchange(next_, next_ + rounded(bytes));
  }

 private:
  Address next_;
  Address end_;
};

class Buffer {
 public:
  /// Without a workspace, it allocates.
  Buffer(Device& device, std::size_t bytes, Workspace* workspace = nullptr)
      : device_(device), bytes_(bytes), owns_(bytes > 0 && workspace == nullptr) {
    if (bytes > 0) address_ = owns_ ? device.allocate(bytes) : workspace->take(bytes);
  }
  template <class Value>
  Buffer(Device& device, const std::vector<Value>& values, Workspace* workspace = nullptr)
      : Buffer(device, values.size() * sizeof(Value), workspace) {
    if (bytes_ > 0) device.upload(address_, std::as_bytes(std::span(values)));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (owns_) device_.release(address_);
  }

  [[nodiscard]] Address address() const { return address_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  template <class Value>
  [[nodiscard]] Value* as(std::int64_t byte_offset = 0) const {
    return reinterpret_cast<Value*>(address_ + byte_offset);
  }
  /// Waits for all work before it.
  template <class Value>
  [[nodiscard]] std::vector<Value> read() const {
    std::vector<Value> values(bytes_ / sizeof(Value));
    if (bytes_ > 0) device_.download(address_, std::as_writable_bytes(std::span(values)));
    return values;
  }
  void fill(std::uint8_t value) const {
    if (bytes_ > 0) device_.fill(address_, value, bytes_);
  }

 private:
  Device& device_;
  std::size_t bytes_;
  bool owns_;
  Address address_ = 0;
};

}  // namespace megaloom::runtime
