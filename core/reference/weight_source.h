#pragma once

#include <optional>
#include <span>

#include "core/ir/tensor.h"

namespace megaloom {

enum class StoredType : std::uint8_t { kBf16, kF16, kF32 };
constexpr int64_t size_of(StoredType type) { return type == StoredType::kF32 ? 4 : 2; }

/// A checkpoint tensor where it lies: row-major, and aligned to nothing.
struct StoredTensor {
  StoredType type = StoredType::kBf16;
  std::span<const std::byte> bytes;

  void read(int64_t first, std::span<float> values) const;
};

/// Where weights come from. This base has none, so each gets seeded random values.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  [[nodiscard]] virtual std::optional<StoredTensor> find(const std::string& /*name*/) const { return std::nullopt; }
  /// Says that these bytes have been copied, so that they need not stay in memory.
  virtual void release(std::span<const std::byte> /*bytes*/) const {}

  /// Fills `values` with a part's elements from `first` on.
  void read(const WeightPart& part, int64_t first, std::span<float> values) const;
};

std::uint64_t random_seed(const WeightPart& part);

}  // namespace megaloom
