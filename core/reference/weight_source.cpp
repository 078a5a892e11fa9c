#include "core/reference/weight_source.h"

#include <algorithm>
#include <cstring>

#include "core/support/text.h"

namespace megaloom {
namespace {

using abi::kBandRows;
using abi::kSlabColumns;

template <class Stored, class Widen>
void widen_all(const abi::Plane& plane, int64_t first, std::span<float> values, Widen widen) {
  const auto* source = reinterpret_cast<const std::byte*>(plane.address) + first * sizeof(Stored);
  for (float& value : values) {
    Stored stored;
    std::memcpy(&stored, source, sizeof stored);
    value = widen(stored);
    source += sizeof stored;
  }
}

/// Calls `visit` with the rows of each slab of a band.
template <class Visit>
void for_each_slab(std::span<float> band, int64_t columns, Visit visit) {
  for (int64_t first = 0; first < columns; first += kSlabColumns) {
    std::vector<std::span<float>> rows;
    for (int64_t at = first; at < std::ssize(band); at += columns)
      rows.push_back(band.subspan(at, std::min<int64_t>(kSlabColumns, columns - first)));
    visit(rows);
  }
}

abi::Reach reach_of(std::span<const float> values) {
  abi::Reach reach = {};
  for (const float value : values) reach.add(value);
  return reach;
}

void round_slab(const abi::WeightFormat& format, const std::vector<std::span<float>>& rows) {
  abi::u32 peak = 0;
  for (const std::span<float> row : rows) peak = std::max(peak, reach_of(row).peak());
  for (std::span<float> row : rows) {
    while (!row.empty()) {
      const std::span<float> group = row.first(std::min<std::size_t>(format.scale_columns(), row.size()));
      const abi::Scale scale = abi::fit_scale(format, reach_of(group), peak);
      for (float& value : group)
        value = abi::dequantize(format.element, abi::quantize(format.element, value, scale), scale);
      row = row.subspan(group.size());
    }
  }
}

bool overflows(const std::vector<std::span<float>>& rows) {
  std::vector<abi::u32> exponents;
  abi::ExponentWindow window = {};
  for (const std::span<float> row : rows) {
    for (const float value : row) window.add(exponents.emplace_back(to_bf16(value) >> 7 & 0xFF));
  }
  const auto is_patched = [base = window.base()](abi::u32 exponent) { return exponent - base > 15; };
  return std::ranges::count_if(exponents, is_patched) > abi::ExponentWindow::kMostPatches;
}

/// The same rows as the checkpoint has them.
void read_stored_rows(abi::StoredWeight stored, const WeightPart& part, int64_t columns, int64_t first_row,
                      std::span<float> values) {
  stored.noise = noise_of(part);
  stored.arrange(part.transposed ? part.rows : columns, part.transposed);
  for (auto row = static_cast<abi::u32>(first_row); !values.empty(); ++row, values = values.subspan(columns)) {
    if (!stored.format.is_quantized() && stored.values.transposed == 0) {
      read_numbers(stored, stored.values.slice.stored_row(row) * columns, values.first(columns));
      continue;
    }
    abi::Scale scale = {};
    for (abi::u32 column = 0; column < columns; ++column) {
      if (column % kFragment == 0) scale = stored.scale(row, column);
      values[column] = stored.format.is_quantized()
                           ? abi::dequantize(stored.format.element, stored.values.bits(row, column), scale)
                           : stored.number(row, column);
    }
  }
}

}  // namespace

abi::StoredWeight stored_numbers(abi::Plane::Type type, std::span<const std::byte> bytes) {
  return {.values = {.address = reinterpret_cast<abi::u64>(bytes.data()), .type = type}};
}

void read_numbers(const abi::StoredWeight& stored, int64_t first, std::span<float> values) {
  switch (stored.values.type) {
    case abi::Plane::kBf16: return widen_all<std::uint16_t>(stored.values, first, values, from_bf16);
    case abi::Plane::kF16: return widen_all<std::uint16_t>(stored.values, first, values, abi::Float16::value);
    case abi::Plane::kF32: return widen_all<float>(stored.values, first, values, std::identity());
    default: std::ranges::generate(values, [&first, noise = stored.noise] { return noise.at(first++); });
  }
}

abi::Noise noise_of(const WeightPart& part) {
  return {stable_hash(part.name), part.mean, part.spread, part.is_gaussian ? 1U : 0U};
}

void WeightSource::read(const WeightPart& part, int64_t first, std::span<float> values) const {
  abi::StoredWeight stored = find(part.name);
  stored.noise = noise_of(part);
  if (stored.values.slice.period == 0) return read_numbers(stored, first, values);
  std::ranges::generate(values, [&] { return stored.number(first++, 0); });
}

void WeightSource::read_rows(const Tensor& weight, const WeightPart& part, int64_t first_row,
                             std::span<float> values) const {
  const abi::StoredWeight stored = find(part.name);
  const int64_t columns = weight.width();
  if (stored.format.is_quantized() || !weight.format.is_quantized())
    return read_stored_rows(stored, part, columns, first_row, values);
  std::vector<float> band;
  for (int64_t row = first_row; !values.empty();) {
    const int64_t begin = row / kBandRows * kBandRows;
    band.resize(std::min<int64_t>(kBandRows, part.rows - begin) * columns);
    read_stored_rows(stored, part, columns, begin, band);
    for_each_slab(band, columns, [&](const auto& rows) { round_slab(weight.format, rows); });
    const std::size_t count = std::min(band.size() - (row - begin) * columns, values.size());
    std::copy_n(&band[(row - begin) * columns], count, values.begin());
    values = values.subspan(count);
    row = begin + kBandRows;
  }
}

bool WeightSource::packs_badly(const Tensor& weight) const {
  constexpr int64_t kSamples = 8;
  int slabs = 0;
  int overflowing = 0;
  for (int64_t sample = 1; sample < 2 * kSamples; sample += 2) {
    const WeightPart& part = weight.parts[std::ssize(weight.parts) * sample / (2 * kSamples)];
    const int64_t begin = part.rows * sample / (2 * kSamples) / kBandRows * kBandRows;
    std::vector<float> band(std::min<int64_t>(kBandRows, part.rows - begin) * weight.width());
    read_rows(weight, part, begin, band);
    for_each_slab(band, weight.width(), [&](const auto& rows) {
      ++slabs;
      overflowing += overflows(rows) ? 1 : 0;
    });
  }
  return 4 * overflowing > slabs;
}

}  // namespace megaloom
