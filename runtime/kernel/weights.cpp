#include "runtime/kernel/weights.h"

#include <algorithm>

#include "manifest/error.h"

namespace megaloom::runtime {
namespace {

constexpr std::int64_t kPieceValues = std::int64_t{4} << 20;

void pack(Device& device, Module& module, const abi::PackArgs& args) {
  const auto wanted = static_cast<int>(args.rows * args.columns / (8 * abi::kBlockThreads) + 1);
  module.launch({.entry = "megaloom_pack", .blocks = std::min(wanted, 4 * device.workers()), .args = &args});
}

/// Where one rank's values lie in a stored tensor.
struct Shard {
  Shard(const Manifest::Weight& weight, int rank, const SourceTensor& source)
      : stored(source.bytes),
        value_bytes(source.type == abi::kSourceF32 ? 4 : 2),
        columns(weight.packing.columns),
        stride(weight.split_axis == 1 ? weight.shape[1] : columns),
        rows(weight.packing.rows) {
    const std::size_t all_rows = weight.split_axis == 0 ? weight.shape[0] : rows;
    if (source.type != abi::kSourceRandom && stored.size() != all_rows * stride * value_bytes) {
      throw Error(Failure::kInput, "weight " + weight.name + " must have " + std::to_string(all_rows) + " x " +
                                       std::to_string(stride) + " values");
    }
    if (weight.split_axis == 1) first = rank * columns;
    if (weight.split_axis != 0) return;
    first = rank * rows * stride;
    rows = std::min(rows, all_rows - rank * rows);
  }

  /// From the first value of some rows to their last.
  [[nodiscard]] std::span<const std::byte> bytes(std::size_t row, std::size_t count) const {
    return stored.subspan((first + row * stride) * value_bytes, ((count - 1) * stride + columns) * value_bytes);
  }

  void upload(Device& device, Address address, std::size_t row, std::size_t count) const {
    if (stride == columns) return device.upload(address, bytes(row, count));
    std::vector<std::byte> gathered;
    for (std::size_t own = row; own < row + count; ++own)
      gathered.insert(gathered.end(), bytes(own, 1).begin(), bytes(own, 1).end());
    device.upload(address, gathered);
  }

  std::span<const std::byte> stored;
  std::size_t value_bytes;
  std::size_t columns;
  std::size_t stride;
  std::size_t rows;
  std::size_t first = 0;
};

}  // namespace

void Weights::load(Module& module, const Manifest& manifest, const WeightProvider& provider, int rank) {
  buffer_.fill(0);  // ragged edges multiply as zeros
  for (const Manifest::Constant& constant : manifest.constants) {
    device_.upload(buffer_.address() + constant.offset, std::as_bytes(std::span(constant.values)));
  }
  const Buffer staging(device_, 4 * std::min(kPieceValues, manifest.weight_bytes));
  for (const Manifest::Weight& weight : manifest.weights) {
    const SourceTensor source = provider.find(weight.name);
    const Shard shard(weight, rank, source);
    abi::PackArgs piece = weight.packing;
    piece.destination = buffer_.as<unsigned short>(weight.offset);
    piece.source_type = source.type;
    piece.seed += shard.first;
    for (; piece.first_row < shard.rows; piece.first_row += piece.rows) {
      piece.rows = std::min<abi::u32>(kPieceValues / piece.columns, shard.rows - piece.first_row);
      piece.skipped_columns = shard.stride - piece.columns;
      if (source.is_on_device) {
        piece.source = shard.bytes(piece.first_row, piece.rows).data();
      } else if (source.type != abi::kSourceRandom) {
        shard.upload(device_, staging.address(), piece.first_row, piece.rows);
        provider.release(shard.bytes(piece.first_row, piece.rows));
        piece.source = staging.as<void>();
        piece.skipped_columns = 0;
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

}  // namespace megaloom::runtime
