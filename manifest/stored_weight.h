#pragma once

// A weight as a checkpoint has it. Every layout on disk is some planes of numbers, and ends here.

#include "manifest/numbers.h"

namespace megaloom::abi {

/// Some rows of a stored matrix: `count` of them from `first` on, in every `period`. All rows, if that is 0.
struct RowSlice {
  u32 first;
  u32 count;
  u32 period;

  [[nodiscard]] MEGALOOM_PORTABLE u32 stored_row(u32 row) const {
    return period == 0 ? row : row / count * period + first + row % count;
  }
};

/// A stored array, with a number for each weight or each group of weights. It may have any alignment.
struct Plane {
  enum Type : u32 {  // NOLINT(performance-enum-size)
    kAbsent,
    kBf16,
    kF16,
    kF32,
    kBytes,
    kNibbles,      ///< neighbours in a line share a byte
    kAwqNibbles,   ///< a word has eight of a line, the even ones first
    kNibblesDown,  ///< a word has one place of eight lines
  };

  struct Spot {
    u64 line;
    u64 byte;
    u32 shift;
  };

  u64 address;
  u64 line_bytes;
  Type type;
  u32 transposed;  ///< its lines are the matrix's columns
  ScaleGroup group;
  RowSlice slice;

  [[nodiscard]] MEGALOOM_PORTABLE u32 unit_bytes() const {
    if (type == kBf16 || type == kF16) return 2;
    return type == kF32 || type > kNibbles ? 4 : 1;
  }

  [[nodiscard]] MEGALOOM_PORTABLE Spot spot(u32 row, u32 column) const {
    row = slice.stored_row(row);
    if (group.rows != 1) row = group.rows == 0 ? 0 : row / group.rows;
    if (group.columns != 1) column = group.columns == 0 ? 0 : column / group.columns;
    const u32 line = transposed != 0 ? column : row;
    const u32 item = transposed != 0 ? row : column;
    if (type == kNibbles) return {line, item / 2, item % 2 * 4};
    if (type == kAwqNibbles) return {line, u64{item / 8} * 4, item % 8 / 2 * 4 + item % 2 * 16};
    if (type == kNibblesDown) return {line / 8, u64{item} * 4, line % 8 * 4};
    return {line, u64{item} * unit_bytes(), 0};
  }

  [[nodiscard]] MEGALOOM_PORTABLE u32 bits(u32 row, u32 column) const {
    const Spot at = spot(row, column);
    const auto* bytes = reinterpret_cast<const unsigned char*>(address + at.line * line_bytes + at.byte);
    if (type >= kNibbles) return bytes[at.shift / 8] >> at.shift % 8 & 15;
    if (type == kBytes) return bytes[0];
    return bytes[0] | bytes[1] << 8 | (type == kF32 ? bytes[2] << 16 | u32{bytes[3]} << 24 : 0);
  }

  [[nodiscard]] MEGALOOM_PORTABLE float number(u32 row, u32 column) const {
    const u32 stored = bits(row, column);
    return type == kF16 ? Float16::value(stored) : float_of(type == kBf16 ? stored << 16 : stored);
  }
};

struct StoredWeight {
  WeightFormat format;
  Plane values;  ///< numbers, or a quantized format's codes. Without them it is noise
  Plane factors;
  Plane smalls;
  u32 small_offset;  ///< is added to each of those, or stands for them
  u32 divides;       ///< by its factors
  Noise noise;

  /// Unless it is quantized.
  [[nodiscard]] MEGALOOM_PORTABLE float number(u32 row, u32 column) const {
    if (values.type != Plane::kAbsent) return values.number(row, column);
    const Plane::Spot at = values.spot(row, column);
    return noise.at(at.line * values.line_bytes + at.byte);
  }

  [[nodiscard]] MEGALOOM_PORTABLE Scale scale(u32 row, u32 column) const {
    const float factor = factors.type == Plane::kAbsent ? 1 : factors.number(row, column);
    return {divides != 0 ? 1 / factor : factor,
            small_offset + (smalls.type == Plane::kAbsent ? 0 : smalls.bits(row, column))};
  }

  [[nodiscard]] MEGALOOM_PORTABLE bool is_arranged() const { return values.group.rows != 0; }
  /// Says how the numbers of a weight are arranged, unless its checkpoint has.
  MEGALOOM_PORTABLE void arrange(u64 line_length, bool transposed) {
    if (is_arranged()) return;
    values = {values.address, line_length * values.unit_bytes(), values.type, transposed ? 1U : 0U, {1, 1}};
  }
};

/// Where one checkpoint tensor, or a rank's shard of it, lies within a packed weight.
struct WeightPlace {
  enum Kind : u32 { kMatrix, kBf16Vector, kF32Vector, kFp8Vector };  // NOLINT(performance-enum-size)

  Kind kind;
  WeightFormat format;
  u32 rows;     ///< a vector's elements count as rows
  u32 columns;  ///< 1 for a vector
  u32 row_offset;
  u32 interleaved;  ///< it takes every other band
};

/// Converts some rows of a stored weight, and puts them where the tiles read them.
struct PackArgs {
  StoredWeight source;
  u32 shard_row;  ///< where the shard begins in the source
  u32 shard_column;
  WeightPlace place;
  u32 first_row;  ///< a multiple of a band's
  u32 end_row;
  char* destination;
  u32* overflow;  ///< counts the records that follow it, at their own alignment
};

}  // namespace megaloom::abi
