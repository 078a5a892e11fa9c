#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "manifest/abi.h"

namespace megaloom::runtime {

using Address = std::uint64_t;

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

  virtual std::unique_ptr<Module> load(std::string_view image) = 0;
  /// Returns a function that repeats the launches of `work` as one graph.
  virtual std::function<void()> record(const std::function<void()>& work) = 0;
  virtual void synchronize() = 0;
  [[nodiscard]] virtual bool is_idle() const = 0;
};

class Buffer {
 public:
  Buffer(Device& device, std::size_t bytes) : device_(device), bytes_(bytes) {
    if (bytes > 0) address_ = device.allocate(bytes);
  }
  template <class Value>
  Buffer(Device& device, const std::vector<Value>& values) : Buffer(device, values.size() * sizeof(Value)) {
    if (bytes_ > 0) device.upload(address_, std::as_bytes(std::span(values)));
  }
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() {
    if (bytes_ > 0) device_.release(address_);
  }

  [[nodiscard]] Address address() const { return address_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  template <class Value>
  [[nodiscard]] Value* as(std::int64_t byte_offset = 0) const {
    return reinterpret_cast<Value*>(address_ + byte_offset);
  }
  void fill(std::uint8_t value) const {
    if (bytes_ > 0) device_.fill(address_, value, bytes_);
  }

 private:
  Device& device_;
  std::size_t bytes_;
  Address address_ = 0;
};

}  // namespace megaloom::runtime
