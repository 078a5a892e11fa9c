#pragma once

#include "codegen/device/runtime/fragments.cuh"

namespace megaloom::device {

/// Uniform in mean +- spread. The product is exact, so host and device round alike whether or not they fuse it.
MEGALOOM_DEVICE float random_value(u64 seed, u64 index, float mean, float spread) {
  u64 mixed = (seed + index) * 0x9E3779B97F4A7C15;
  mixed = (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93;
  const auto steps = static_cast<float>(static_cast<int>(mixed >> 56) * 2 - 255);
  return mean + steps * low_bf16(pack_bf16(spread / 256, 0));
}

/// The lowest float32, which masks often hold, would round to minus infinity.
MEGALOOM_DEVICE float keep_finite(float value) {
  const u32 truncated = as_bits(value) & 0xFFFF0000;
  return (truncated & 0x7FFFFFFF) == 0x7F7F0000 ? as_float(truncated) : value;
}

MEGALOOM_DEVICE float source_value(const PackArgs& args, u32 row, u32 column) {
  const u64 stride = args.columns + args.skipped_columns;
  const u64 index = row * stride + column;
  switch (args.source_type) {
    case kSourceBf16: return low_bf16(static_cast<const unsigned short*>(args.source)[index]);
    case kSourceF16: return from_f16(static_cast<const unsigned short*>(args.source)[index]);
    case kSourceF32: return keep_finite(static_cast<const float*>(args.source)[index]);
    default: return random_value(args.seed, args.first_row * stride + index, args.mean, args.spread);
  }
}

MEGALOOM_DEVICE void pack(const PackArgs& args) {
  const u32 stride = block_count() * kBlockThreads;
  for (u32 index = block_index() * kBlockThreads + thread_index(); index < args.rows * args.columns; index += stride) {
    const u32 stored[2] = {args.first_row + index / args.columns, index % args.columns};
    const bool turns = args.transposed != 0;
    const u32 source_row = turns ? stored[1] : stored[0];
    const u32 row = args.row_offset + (args.interleaved != 0 ? source_row / 8 * 16 + source_row % 8 : source_row);
    const u64 offset = args.is_matrix != 0 ? fragment_offset(row, turns ? stored[0] : stored[1],
                                                             static_cast<int>(turns ? args.transposed : args.columns))
                                           : row;
    args.destination[offset] =
        static_cast<unsigned short>(pack_bf16(source_value(args, index / args.columns, stored[1]), 0));
  }
}

MEGALOOM_KERNEL(megaloom_pack, PackArgs) { pack(args); }

}  // namespace megaloom::device
