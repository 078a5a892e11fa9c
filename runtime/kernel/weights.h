#pragma once

#include <deque>

#include "manifest/manifest.h"
#include "runtime/device/device.h"

namespace megaloom::runtime {

struct SourceTensor {
  abi::StoredWeight stored{};  ///< random values are made on the device, from no bytes
  bool is_on_device = false;
};

struct WeightProvider {
  std::function<SourceTensor(const std::string& name)> find;
  /// Told of each piece of host memory once it is on the device.
  std::function<void(std::span<const std::byte>)> release = [](std::span<const std::byte>) {};
};

inline WeightProvider random_weights() {
  return {[](const std::string& /*name*/) { return SourceTensor(); }};
}

/// A model's weights on a device, packed for the tensor cores.
class Weights {
 public:
  Weights(Device& device, const Manifest& manifest)
      : device_(device), buffer_(device, manifest.weight_bytes), layout_(manifest.weight_layout) {}

  /// They pass through a small buffer, so neither side ever holds a second copy. `module` and `manifest` are those of
  /// any kernel with this weight layout. Only the rank's shard is read.
  void load(Module& module, const Manifest& manifest, const WeightProvider& provider, int rank = 0);

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] const std::string& layout() const { return layout_; }

 private:
  /// Returns a block that has room for so many more records.
  abi::u32* reserve_overflow(std::int64_t records);

  Device& device_;
  Buffer buffer_;
  std::string layout_;
  std::deque<Buffer> overflow_;        ///< of lossless packing. How much is needed shows only while loading
  std::int64_t overflow_records_ = 0;  ///< in the last block, at most
};

/// Fills memory with `count` values of uniform noise in +-spread: E4M3, bfloat16 or float32, by their size.
void fill_random(Device& device, Module& module, Address address, std::int64_t count, int value_bytes, float spread,
                 std::uint64_t seed);

}  // namespace megaloom::runtime
