#include "core/reference/weight_source.h"

#include <Eigen/Core>
#include <cstring>

#include "core/support/text.h"

namespace megaloom {
namespace {

/// The device's `random_value` to the bit, so that both sides make the same model without sharing it.
float random_value(std::uint64_t seed, std::uint64_t index, float mean, float spread) {
  std::uint64_t mixed = (seed + index) * 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93;
  const auto steps = static_cast<float>(static_cast<int>(mixed >> 56) * 2 - 255);
  return round_to_bf16(mean + steps * round_to_bf16(spread / 256));
}

template <class Stored>
void widen(const std::byte* source, std::span<float> values) {
  for (float& value : values) {
    Stored stored;
    std::memcpy(&stored, source, sizeof stored);
    value = static_cast<float>(stored);
    source += sizeof stored;
  }
}

}  // namespace

std::uint64_t random_seed(const WeightPart& part) { return stable_hash(part.name); }

void WeightSource::read(const WeightPart& part, int64_t first, std::span<float> values) const {
  const std::optional<StoredTensor> stored = find(part.name);
  if (stored) return stored->read(first, values);
  const std::uint64_t seed = random_seed(part);
  const float mean = part.mean;
  const float spread = part.spread;
  for (float& value : values) value = random_value(seed, first++, mean, spread);
}

void StoredTensor::read(int64_t first, std::span<float> values) const {
  const std::byte* source = bytes.data() + first * size_of(type);
  switch (type) {
    case StoredType::kBf16: return widen<Eigen::bfloat16>(source, values);
    case StoredType::kF16: return widen<Eigen::half>(source, values);
    case StoredType::kF32: return widen<float>(source, values);
  }
}

}  // namespace megaloom
