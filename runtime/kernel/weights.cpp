#include "runtime/kernel/weights.h"

#include <algorithm>
#include <array>
#include <optional>

namespace megaloom::runtime {
namespace {

using abi::u32;

constexpr u32 kPieceValues = 4 << 20;
constexpr std::int64_t kOverflowBlockRecords = 4 * kPieceValues / (abi::kBandRows * abi::kSlabColumns);

void pack(Device& device, Module& module, const abi::PackArgs& args) {
  const u32 thread_values = args.place.format.is_plain() ? 8 : abi::kSlabColumns;
  const auto wanted =
      static_cast<int>((args.end_row - args.first_row) * args.place.columns / (thread_values * abi::kBlockThreads) + 1);
  module.launch({.entry = "megaloom_pack", .blocks = std::min(wanted, 4 * device.workers()), .args = &args});
}

/// What a piece needs of a plane.
struct Box {
  abi::Plane::Spot first;
  std::size_t lines;
  std::size_t width;
};

Box box_of(const abi::Plane& plane, const abi::PackArgs& piece) {
  if (plane.type == abi::Plane::kAbsent) return {};
  const abi::Plane::Spot first = plane.spot(piece.shard_row + piece.first_row, piece.shard_column);
  const abi::Plane::Spot last =
      plane.spot(piece.shard_row + piece.end_row - 1, piece.shard_column + piece.place.columns - 1);
  return {first, last.line + 1 - first.line, last.byte + plane.unit_bytes() - first.byte};
}

/// Copies that to the device, and makes the plane point there.
void stage(abi::Plane& plane, const abi::PackArgs& piece, Device& device, Address& staging,
           const WeightProvider& provider) {
  if (plane.type == abi::Plane::kAbsent) return;
  const auto [first, lines, width] = box_of(plane, piece);
  const std::span spanned(
      reinterpret_cast<const std::byte*>(plane.address + first.line * plane.line_bytes + first.byte),
      (lines - 1) * plane.line_bytes + width);
  std::vector<std::byte> gathered;
  for (std::size_t line = 0; line < lines && spanned.size() > lines * width; ++line) {
    const std::span<const std::byte> own = spanned.subspan(line * plane.line_bytes, width);
    gathered.insert(gathered.end(), own.begin(), own.end());
  }
  device.upload(staging, gathered.empty() ? spanned : gathered);
  // Every piece of a transposed plane lies all over it.
  if (plane.transposed == 0 || piece.end_row == piece.place.rows) provider.release(spanned);
  plane.address = staging - first.line * width - first.byte;
  plane.line_bytes = width;
  staging += lines * width;
}

/// Does so for all of a piece's planes, and enlarges the buffer if it must.
void stage(abi::PackArgs& piece, Device& device, std::optional<Buffer>& staging, const WeightProvider& provider) {
  const std::array planes = {&piece.source.values, &piece.source.factors, &piece.source.smalls};
  std::size_t bytes = 0;
  for (const abi::Plane* plane : planes) {
    const Box box = box_of(*plane, piece);
    bytes += box.lines * box.width;
  }
  if (bytes == 0) return;
  if (!staging || staging->bytes() < bytes) {
    device.synchronize();
    staging.emplace(device, bytes);
  }
  Address free = staging->address();
  for (abi::Plane* plane : planes) stage(*plane, piece, device, free, provider);
}

}  // namespace

void Weights::load(Module& module, const Manifest& manifest, const WeightProvider& provider, int rank) {
  buffer_.fill(0);  // ragged edges multiply as zeros
  overflow_.clear();
  for (const Manifest::Constant& constant : manifest.constants) {
    device_.upload(buffer_.address() + constant.offset, std::as_bytes(std::span(constant.values)));
  }
  std::optional<Buffer> staging;
  for (const Manifest::Weight& weight : manifest.weights) {
    SourceTensor source = provider.find(weight.name);
    const bool is_matrix = weight.place.kind == abi::WeightPlace::kMatrix;
    source.stored.arrange(is_matrix ? weight.shape[1] : 1, weight.transposed);
    source.stored.noise = weight.noise;
    abi::PackArgs piece = {.shard_row = weight.split_axis == 0 ? rank * weight.place.rows : 0,
                           .shard_column = weight.split_axis == 1 ? rank * weight.place.columns : 0,
                           .place = weight.place,
                           .destination = buffer_.as<char>(weight.offset)};
    if (weight.split_axis == 0) piece.place.rows = std::min<u32>(piece.place.rows, weight.shape[0] - piece.shard_row);
    const u32 slabs = (piece.place.columns + abi::kSlabColumns - 1) / abi::kSlabColumns;
    const u32 padded = is_matrix ? slabs * abi::kSlabColumns : 1;
    const u32 bands = std::max(kPieceValues / padded / abi::kBandRows, 1U);
    for (; piece.first_row < piece.place.rows; piece.first_row = piece.end_row) {
      piece.end_row = std::min(piece.first_row + bands * abi::kBandRows, piece.place.rows);
      piece.source = source.stored;
      if (!source.is_on_device) stage(piece, device_, staging, provider);
      if (piece.place.format.element == abi::Element::kLossless)
        piece.overflow = reserve_overflow(std::int64_t{(piece.end_row - piece.first_row) / abi::kBandRows + 1} * slabs);
      pack(device_, module, piece);
    }
  }
  device_.synchronize();
}

u32* Weights::reserve_overflow(std::int64_t records) {
  const auto fits = [&] { return !overflow_.empty() && overflow_records_ + records < kOverflowBlockRecords; };
  const auto block = [this] {
    constexpr Address kAlignment = abi::ExponentWindow::kOverflowBytes;
    return (overflow_.back().address() + kAlignment - 1) / kAlignment * kAlignment;
  };
  if (!fits() && !overflow_.empty()) {
    u32 used = 0;
    device_.download(block(), std::as_writable_bytes(std::span(&used, 1)));
    overflow_records_ = used;
  }
  if (!fits()) {
    overflow_.emplace_back(device_, (kOverflowBlockRecords + 1) * abi::ExponentWindow::kOverflowBytes).fill(0);
    overflow_records_ = 0;
  }
  overflow_records_ += records;
  return reinterpret_cast<u32*>(block());
}

void fill_random(Device& device, Module& module, Address address, std::int64_t count, int value_bytes, float spread,
                 std::uint64_t seed) {
  using enum abi::WeightPlace::Kind;
  abi::PackArgs piece = {
      .place = {value_bytes == 1 ? kFp8Vector : (value_bytes == 2 ? kBf16Vector : kF32Vector), {}, 0, 1}};
  piece.source.arrange(1, false);
  for (std::int64_t first = 0; first < count; first += kPieceValues) {
    piece.source.noise = {seed + first, 0, spread};
    piece.end_row = std::min<std::int64_t>(kPieceValues, count - first);
    piece.destination = reinterpret_cast<char*>(address + first * value_bytes);
    pack(device, module, piece);
  }
}

}  // namespace megaloom::runtime
