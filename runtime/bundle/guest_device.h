#pragma once

#include <deque>

#include "runtime/bundle/api.h"
#include "runtime/device/cuda_device.h"

namespace megaloom::bundle {

/// Hands out the caller's workspace until that is closed, and device memory of its own after.
class GuestDevice : public runtime::CudaDevice {
 public:
  static constexpr std::int64_t kAlignment = 256;
  using CudaDevice::CudaDevice;

  void open_workspace(runtime::Address start, std::int64_t bytes);
  void close_workspace() { is_open_ = false; }
  runtime::Address allocate(std::size_t bytes) override;
  void release(runtime::Address address) noexcept override;

  /// A kernel that touched any other memory would fault, and take the process's GPU with it.
  void require_reach(const std::string& name, const void* data, std::size_t bytes) const;

 private:
  runtime::Address start_ = 0;
  runtime::Address next_ = 0;
  runtime::Address end_ = 0;
  bool is_open_ = false;
};

/// A device for each rank, even where they are one GPU, since each has a workspace. They reach each other's memory.
class GuestDevices {
 public:
  explicit GuestDevices(std::span<const bundle_buffers> ranks);

  /// One for each GPU, or null.
  void borrow_streams(const bundle_stream* streams);

  auto begin() { return devices_.begin(); }
  auto end() { return devices_.end(); }
  GuestDevice& operator[](std::size_t rank) { return devices_[rank]; }

 private:
  std::deque<GuestDevice> devices_;
};

inline runtime::Address address_of(const void* pointer) { return reinterpret_cast<runtime::Address>(pointer); }

}  // namespace megaloom::bundle
