#pragma once

#include "runtime/launcher/device.h"
#include "runtime/launcher/manifest.h"

namespace megaloom::launcher {

/// A row-major tensor in host memory, at any alignment.
struct HostTensor {
  abi::SourceType type = abi::kSourceRandom;  ///< random values are made on the device, from no bytes
  std::span<const std::byte> bytes;
};

struct WeightProvider {
  std::function<HostTensor(const std::string& name)> find;
  /// Told of each piece once it is on the device.
  std::function<void(std::span<const std::byte>)> release = [](std::span<const std::byte>) {};
};

/// A model's weights on a device, packed for the tensor cores. They pass through a small buffer, so neither side ever
/// holds a second copy.
class Weights {
 public:
  /// `module` is that of any kernel with this manifest's weight layout.
  Weights(Device& device, Module& module, const Manifest& manifest, const WeightProvider& provider);

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] const std::string& layout() const { return layout_; }

 private:
  Buffer buffer_;
  std::string layout_;
};

/// Fills bfloat16 values with uniform noise in +-spread.
void fill_random(Device& device, Module& module, Address address, std::int64_t count, float spread, std::uint64_t seed);

}  // namespace megaloom::launcher
