#include "runtime/launcher/weights.h"

#include <algorithm>

#include "runtime/launcher/error.h"

namespace megaloom::launcher {
namespace {

constexpr std::int64_t kPieceValues = std::int64_t{4} << 20;

void pack(Device& device, Module& module, const abi::PackArgs& args) {
  const auto wanted = static_cast<int>(args.rows * args.columns / (8 * abi::kBlockThreads) + 1);
  module.launch({.entry = "megaloom_pack", .blocks = std::min(wanted, 4 * device.workers()), .args = &args});
}

}  // namespace

void Weights::load(Module& module, const Manifest& manifest, const WeightProvider& provider) {
  buffer_.fill(0);  // ragged edges multiply as zeros
  for (const Manifest::Constant& constant : manifest.constants) {
    device_.upload(buffer_.address() + constant.offset, std::as_bytes(std::span(constant.values)));
  }
  const Buffer staging(device_, 4 * std::min(kPieceValues, manifest.weight_bytes));
  for (const Manifest::Weight& weight : manifest.weights) {
    const SourceTensor source = provider.find(weight.name);
    const bool stored = source.type != abi::kSourceRandom;
    const std::size_t row_bytes = std::size_t{weight.packing.columns} * (source.type == abi::kSourceF32 ? 4 : 2);
    if (stored && source.bytes.size() != weight.packing.rows * row_bytes) {
      throw Error(Error::Kind::kArgument, "weight " + weight.name + " must have " +
                                              std::to_string(weight.packing.rows) + " x " +
                                              std::to_string(weight.packing.columns) + " values");
    }
    abi::PackArgs piece = weight.packing;
    piece.source = staging.as<void>();
    piece.destination = buffer_.as<unsigned short>(weight.offset);
    piece.source_type = source.type;
    for (; piece.first_row < weight.packing.rows; piece.first_row += piece.rows) {
      piece.rows = std::min<abi::u32>(kPieceValues / piece.columns, weight.packing.rows - piece.first_row);
      if (source.is_on_device) {
        piece.source = source.bytes.data() + piece.first_row * row_bytes;
      } else if (stored) {
        const auto bytes = source.bytes.subspan(piece.first_row * row_bytes, piece.rows * row_bytes);
        device_.upload(staging.address(), bytes);
        provider.release(bytes);
      }
      pack(device_, module, piece);
    }
  }
  device_.synchronize();
}

void fill_random(Device& device, Module& module, Address address, std::int64_t count, float spread,
                 std::uint64_t seed) {
  for (std::int64_t first = 0; first < count; first += kPieceValues) {
    pack(device, module,
         {.destination = reinterpret_cast<unsigned short*>(address + 2 * first),
          .source_type = abi::kSourceRandom,
          .rows = static_cast<abi::u32>(std::min(kPieceValues, count - first)),
          .columns = 1,
          .spread = spread,
          .seed = seed + first});
  }
}

}  // namespace megaloom::launcher
