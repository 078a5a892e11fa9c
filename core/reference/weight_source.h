#pragma once

#include <span>

#include "core/ir/tensor.h"
#include "manifest/stored_weight.h"

namespace megaloom {

/// Numbers that lie one after another.
abi::StoredWeight stored_numbers(abi::Plane::Type type, std::span<const std::byte> bytes);
/// Fills `values` with those from `first` on.
void read_numbers(const abi::StoredWeight& stored, int64_t first, std::span<float> values);

/// Where weights come from. This base has none, so each gets seeded random values.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  [[nodiscard]] virtual abi::StoredWeight find(const std::string& /*name*/) const { return {}; }
  /// Says that these bytes have been copied, so that they need not stay in memory.
  virtual void release(std::span<const std::byte> /*bytes*/) const {}

  /// Fills `values` with a part's elements from `first` on, as they are stored. It must not be quantized.
  void read(const WeightPart& part, int64_t first, std::span<float> values) const;
  /// Fills `values` with whole rows of a part of `weight`, as they are in its format.
  void read_rows(const Tensor& weight, const WeightPart& part, int64_t first_row, std::span<float> values) const;

  /// Whether lossless packing would overflow in many bands of a matrix, to judge by a sample of them.
  [[nodiscard]] bool packs_badly(const Tensor& weight) const;
};

abi::Noise noise_of(const WeightPart& part);

}  // namespace megaloom
