#include "runtime/bundle/guest_device.h"

#include "manifest/error.h"
#include "runtime/device/cuda_driver.h"

namespace megaloom::bundle {

using runtime::Address;

void GuestDevice::open_workspace(Address start, std::int64_t bytes) {
  start_ = next_ = start;
  end_ = start + bytes;
  is_open_ = true;
}

Address GuestDevice::allocate(std::size_t bytes) {
  if (!is_open_) return CudaDevice::allocate(bytes);
  const Address address = next_;
  next_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (next_ > end_) throw std::logic_error("the kernels need more workspace than they asked for");
  return address;
}

void GuestDevice::release(Address address) noexcept {
  if (address < start_ || address >= end_) CudaDevice::release(address);
}

void GuestDevice::require_reach(const std::string& name, const void* data, std::size_t bytes) const {
  if (bytes == 0) return;
  const Entered entered(*this);
  for (const std::size_t offset : {std::size_t{0}, bytes - 1}) {
    CUdeviceptr seen = 0;
    const CUresult result =
        runtime::driver().cuPointerGetAttribute(&seen, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address_of(data) + offset);
    require(result == CUDA_SUCCESS, name, " is not ", bytes, " bytes of device memory that GPU ", ordinal(),
            " reaches");
  }
}

GuestDevices::GuestDevices(std::span<const bundle_buffers> ranks) {
  for (const bundle_buffers& rank : ranks) {
    const GuestDevice& made = devices_.emplace_back(rank.device);
    for (const GuestDevice& other : devices_) {
      if (other.ordinal() != made.ordinal()) other.connect(made);
    }
  }
}

void GuestDevices::borrow_streams(const bundle_stream* streams) {
  const bool share_gpu = devices_.front().ordinal() == devices_.back().ordinal();
  for (std::size_t rank = 0; rank < devices_.size(); ++rank)
    devices_[rank].borrow_stream(streams == nullptr ? nullptr : streams[share_gpu ? 0 : rank]);
}

}  // namespace megaloom::bundle
