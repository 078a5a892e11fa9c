#pragma once

// The kernel that loads weights. Destinations start as zeros.

#include "codegen/device/runtime/codes.cuh"
#include "manifest/stored_weight.h"

namespace megaloom::device {

/// The lowest float32, which masks often hold, would round to minus infinity.
MEGALOOM_DEVICE u32 finite_bf16(float value) {
  return (as_bits(value) & 0x7FFF0000) == 0x7F7F0000 ? as_bits(value) >> 16 : pack_bf16(value, 0);
}

MEGALOOM_DEVICE u32 packed_row(const WeightPlace& place, u32 row) {
  return place.row_offset + (place.interleaved != 0 ? row / kBandRows * 16 + row % kBandRows : row);
}

MEGALOOM_DEVICE char* strip_of(const PackArgs& args, u32 packed_row) {
  return args.destination + u64{packed_row / 16} * args.place.format.strip_bytes(static_cast<int>(args.place.columns));
}

MEGALOOM_DEVICE void pack_plain(const PackArgs& args, u32 own_row, u32 column) {
  const float value = args.source.number(args.shard_row + own_row, args.shard_column + column);
  const u32 row = packed_row(args.place, own_row);
  if (args.place.kind == WeightPlace::kF32Vector) {
    reinterpret_cast<float*>(args.destination)[row] = value;
  } else if (args.place.kind == WeightPlace::kFp8Vector) {
    args.destination[row] = static_cast<char>(E4M3::nearest(value));
  } else {
    const bool is_matrix = args.place.kind == WeightPlace::kMatrix;
    auto* halves = reinterpret_cast<unsigned short*>(is_matrix ? strip_of(args, row) : args.destination);
    // In 8 x 8 matrices, which both ldmatrix and wgmma can read.
    halves[is_matrix ? column / 8 * 128 + row % 16 * 8 + column % 8 : row] = finite_bf16(value);
  }
}

/// One thread's row of a slab. Eight neighbouring lanes have a band, and whole warps work together.
class SlabRow {
 public:
  MEGALOOM_DEVICE SlabRow(const PackArgs& args, u32 row, u32 slab)
      : args_(args),
        format_(args.place.format),
        row_(row),
        first_(slab * kSlabColumns),
        columns_(row - row % kBandRows < args.end_row
                     ? least(static_cast<int>(args.place.columns - first_), kSlabColumns)
                     : 0),
        band_(packed_row(args.place, row) / kBandRows % 2),
        slab_(strip_of(args, packed_row(args.place, row)) + u64{slab} * format_.slab_bytes()) {}

  MEGALOOM_DEVICE void quantize() const {
    const StoredWeight& source = args_.source;
    const bool is_stored = source.format.is_quantized();
    const u32 band_peak = is_stored ? 0 : over_band(reach(0, columns_).peak(), true);
    bool has_nan = false;
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < columns_ && row_ < args_.end_row; first += format_.scale_columns()) {
      const int end = least(first + format_.scale_columns(), columns_);
      const Scale scale = is_stored ? source.scale(source_row(), source_column(first))
                                    : fit_scale(format_, reach(first, end), band_peak);
      put_scale(first, scale);
      MEGALOOM_NO_UNROLL
      for (int column = first; column < end; ++column) {
        const u32 code = is_stored ? source.values.bits(source_row(), source_column(column))
                                   : abi::quantize(format_.element, number(column), scale);
        has_nan |= code % 128 == 127;
        put_code(column, code);
      }
      has_nan |= format_.element == Element::kNvfp4 && scale.small % 128 == 127;
    }
    // The tiles would read E4M3's NaN as 480.
    sync_warp();
    if (has_nan) put_scale(0, {as_float(0x7FFFFFFF), 0});
  }

  MEGALOOM_DEVICE void pack_losslessly() const {
    ExponentWindow window = {};
    MEGALOOM_NO_UNROLL
    for (int column = 0; column < columns_; ++column) window.add(finite_bf16(number(column)) >> 7 & 0xFF);
    const u32 base =
        ExponentWindow{over_band(window.largest, true), over_band(window.sum), over_band(window.count)}.base();

    u64 patches = 0;
    u32 count = 0;
    MEGALOOM_NO_UNROLL
    for (int column = 0; column < columns_; ++column) {
      const u32 bits = finite_bf16(number(column));
      put_code(column, (bits & 0x8000) | ((bits - (base << 7)) & 0x7FF));
      if (const u32 upper = upper_bits(bits, base); upper != 0) {
        patches = patches << Patches::kBits | Patches::patch(lane_of(column), column / 32, nibble_of(column), upper);
        ++count;
      }
    }
    MEGALOOM_NO_UNROLL
    for (int lanes = 1; lanes < kBandRows; lanes *= 2) {
      const u32 others = shuffle_xor(count, lanes);
      patches = patches << Patches::kBits * others % 64 | shuffle_xor(static_cast<u32>(patches), lanes) |
                u64{shuffle_xor(patches >> 32, lanes)} << 32;
      count += others;
    }

    const bool overflows = count > ExponentWindow::kMostPatches;
    const bool leads = row_ % kBandRows == 0 && columns_ > 0;
    u32* record = args_.overflow + u64{over_band(overflows && leads ? fetch_add(args_.overflow, 1) + 1 : 0)} *
                                       (ExponentWindow::kOverflowBytes / 4);
    MEGALOOM_NO_UNROLL
    for (int column = 0; overflows && column < columns_; ++column) {
      record[column / 64 * 64 + lane_of(column) * 2 + column / 32 % 2] |= upper_bits(finite_bf16(number(column)), base)
                                                                          << 4 * nibble_of(column);
    }
    if (overflows) patches = Patches::overflow(reinterpret_cast<u64>(record));
    if (leads) reinterpret_cast<u64*>(slab_ + format_.code_bytes())[band_] = patches << 8 | base;
  }

 private:
  static MEGALOOM_DEVICE u32 over_band(u32 value, bool takes_largest = false) {
    MEGALOOM_NO_UNROLL
    for (int lanes = 1; lanes < kBandRows; lanes *= 2) {
      const u32 other = shuffle_xor(value, lanes);
      value = takes_largest ? (other > value ? other : value) : value + other;
    }
    return value;
  }

  /// Those of the exponent that would come back wrong.
  static MEGALOOM_DEVICE u32 upper_bits(u32 bits, u32 base) {
    const u32 exponent = bits >> 7 & 0xFF;
    return ((base + (exponent - base) % 16) ^ exponent) >> 4;
  }

  [[nodiscard]] MEGALOOM_DEVICE u32 source_row() const { return args_.shard_row + row_; }
  [[nodiscard]] MEGALOOM_DEVICE u32 source_column(int column) const { return args_.shard_column + first_ + column; }
  [[nodiscard]] MEGALOOM_DEVICE float number(int column) const {
    return row_ < args_.end_row ? args_.source.number(source_row(), source_column(column)) : 0;
  }
  [[nodiscard]] MEGALOOM_DEVICE Reach reach(int first, int end) const {
    Reach found = {};
    MEGALOOM_NO_UNROLL
    for (int column = first; column < end; ++column) found.add(number(column));
    return found;
  }

  [[nodiscard]] MEGALOOM_DEVICE u32 lane_of(int column) const { return row_ % kBandRows * 4 + column % 8 / 2; }
  static MEGALOOM_DEVICE u32 nibble_of(int column) { return column % 32 / 8 + column % 2 * 4; }

  MEGALOOM_DEVICE void put_code(int column, u32 code) const {
    const int words = format_.bits() / 4;
    MEGALOOM_NO_UNROLL
    for (int word = 0; word < words; ++word) {
      const u32 bits = place_pair(format_.element, code << column % 2 * 16, column % 32 / 8, word);
      auto& vector = reinterpret_cast<Words<4>*>(slab_)[(column / 64 * words + word) * 32 + lane_of(column)];
      if (bits != 0) vector.word[column / 32 % 2 * 2 + band_] |= bits;
    }
  }

  MEGALOOM_DEVICE void put_scale(int column, Scale scale) const {
    char* const factors = slab_ + format_.code_bytes();
    const int group = column / format_.factor_columns();
    const u32 row = row_ % kBandRows;
    if (format_.has_factors()) {
      reinterpret_cast<u32*>(factors)[2 * (format_.factor_rows() == 1 ? 8 * group + row : group) + band_] =
          format_.element == Element::kInt4 ? (as_bits(scale.factor) & ~0xFFU) | scale.small : as_bits(scale.factor);
    }
    if (!format_.is_fp4()) return;
    const int per_chunk = 64 / format_.group.columns;
    factors[format_.factor_bytes() + ((column / 64 * 8 + row) * 2 + band_) * per_chunk +
            column % 64 / format_.group.columns] = static_cast<char>(scale.small);
  }

  const PackArgs& args_;
  WeightFormat format_;
  u32 row_;
  u32 first_;
  int columns_;
  u32 band_;
  char* slab_;
};

MEGALOOM_DEVICE void pack(const PackArgs& args) {
  const u32 stride = block_count() * kBlockThreads;
  const u32 thread = block_index() * kBlockThreads + thread_index();
  const u32 rows = args.end_row - args.first_row;
  const u32 columns = args.place.columns;
  if (!kNarrowWeights || args.place.format.is_plain()) {
    for (u32 index = thread; index < rows * columns; index += stride)
      pack_plain(args, args.first_row + index / columns, index % columns);
    return;
  }
  const u32 slabs = ceil_div(static_cast<int>(columns), kSlabColumns);
  const u32 count = round_up(round_up(static_cast<int>(rows), kBandRows) * static_cast<int>(slabs), 32);
  for (u32 index = thread; index < count; index += stride) {
    const SlabRow row(args, args.first_row + index / kBandRows / slabs * kBandRows + index % kBandRows,
                      index / kBandRows % slabs);
    if (args.place.format.is_quantized()) {
      row.quantize();
    } else {
      row.pack_losslessly();
    }
  }
}

MEGALOOM_KERNEL(megaloom_pack, PackArgs) { pack(args); }

}  // namespace megaloom::device
