#include "profiler/trace/file.h"

#include <sys/mman.h>

#include <array>
#include <cstring>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/support/error.h"
#include "core/support/outputs.h"
#include "profiler/trace/compressed_stream.h"
#include "profiler/trace/trace.h"

namespace megaloom {
// The first is what an unknown word reads as: nothing may pass for measured.
NLOHMANN_JSON_SERIALIZE_ENUM(Source, {{Source::kPredicted, "predicted"}, {Source::kMeasured, "measured"}})  // NOLINT
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Precision, quantize, kv_cache)
}  // namespace megaloom

namespace megaloom::trace {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Provenance, workload, source, device, toolchain, version, method, batch,
                                                context, bytes_per_us, timer_step, traced_us, untraced_us, routing,
                                                argument, layers, precision, sequences, ranks, gpus, drafts, capability,
                                                stand_in)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Operator, name, role, tile, rank, dynamic, has_blocks, loads, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EdgeMap, op, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(EventTensor, name, in_data, shape, notifiers, waiters)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, start, end, kernel, spans)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Activity, track, name, start, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DramSample, start, end, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trace, provenance, knobs, workers, operators, event_tensors, steps, dropped,
                                   activities, counters, dram, notices)

namespace {

constexpr std::string_view kMagic = "MEGALOOM TRACE\r\n";
constexpr std::size_t kBlockRecords = 4096;

static_assert(std::endian::native == std::endian::little);
static_assert(sizeof(Event) == 8 && sizeof(Task) == 32 && sizeof(Span) == 56);

// An array is its length, then blocks of records. A block holds every record's first byte, then every second byte, and
// so on: like bytes compress far better side by side.

constexpr std::size_t kTile = 8;

/// Swaps ever smaller corners of 8 x 8 bytes, a row to a word.
void transpose_tile(const std::byte* from, std::size_t from_stride, std::byte* to, std::size_t to_stride) {
  std::array<std::uint64_t, kTile> words{};
#pragma GCC unroll 8
  for (std::size_t row = 0; row < kTile; ++row) std::memcpy(&words[row], from + row * from_stride, kTile);
  const auto swap_corners = [&words](std::size_t side, std::uint64_t low_bytes) {
#pragma GCC unroll 8
    for (std::size_t row = 0; row < kTile; ++row) {
      if ((row & side) != 0) continue;
      const std::uint64_t difference = (words[row] >> 8 * side ^ words[row + side]) & low_bytes;
      words[row] ^= difference << 8 * side;
      words[row + side] ^= difference;
    }
  };
  swap_corners(4, 0x00000000FFFFFFFF);
  swap_corners(2, 0x0000FFFF0000FFFF);
  swap_corners(1, 0x00FF00FF00FF00FF);
#pragma GCC unroll 8
  for (std::size_t row = 0; row < kTile; ++row) std::memcpy(to + row * to_stride, &words[row], kTile);
}

void transpose(const std::byte* from, std::byte* to, std::size_t rows, std::size_t columns) {
  const bool has_whole_tiles = rows % kTile == 0 && columns % kTile == 0;
  const std::size_t step = has_whole_tiles ? kTile : 1;
  for (std::size_t row = 0; row < rows; row += step) {
    for (std::size_t column = 0; column < columns; column += step) {
      if (has_whole_tiles) {
        transpose_tile(from + row * columns + column, columns, to + column * rows + row, rows);
      } else {
        to[column * rows + row] = from[row * columns + column];
      }
    }
  }
}

/// Only a hint. It saves most page faults of a large trace, and most TLB misses of drawing it.
void prefer_huge_pages(void* memory, std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  if (std::align(kHugePage, kHugePage, memory, bytes) != nullptr)
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

template <class Array>
void write_array(Compressor& stream, const Array& array) {
  const std::int64_t size = std::ssize(array);
  if (size > kMaxRecords) throw InputError("a trace holds at most {} spans; record fewer steps", kMaxRecords);
  stream.write(std::as_bytes(std::span(&size, 1)));
  std::vector<std::byte> block;
  for (std::size_t first = 0; first < array.size(); first += kBlockRecords) {
    const auto records = std::span(array).subspan(first, std::min(kBlockRecords, array.size() - first));
    block.resize(records.size_bytes());
    transpose(std::as_bytes(records).data(), block.data(), records.size(), sizeof records[0]);
    stream.write(block);
  }
}

template <class Array>
void read_array(Decompressor& stream, Array& array) {
  std::int64_t size = 0;
  stream.read(std::as_writable_bytes(std::span(&size, 1)));
  if (size < 0 || size > kMaxRecords) stream.damaged("an absurd count");
  array.reserve(size);  // untouched until the data really comes
  prefer_huge_pages(array.data(), size * sizeof array[0]);
  std::vector<std::byte> block;
  while (std::ssize(array) < size) {
    const std::size_t count = std::min<std::size_t>(kBlockRecords, size - array.size());
    block.resize(count * sizeof array[0]);
    stream.read(block);
    array.resize(array.size() + count);
    transpose(block.data(), std::as_writable_bytes(std::span(array).last(count)).data(), sizeof array[0], count);
  }
}

std::string read_prefix(std::istream& file, std::size_t size) {
  std::string bytes(size, '\0');
  bytes.resize(file.read(bytes.data(), static_cast<std::streamsize>(size)).gcount());
  return bytes;
}

void read_version(std::istream& file, const std::string& name) {
  std::uint32_t version = 0;
  const std::string prefix = read_prefix(file, kMagic.size() + sizeof version);
  if (!kMagic.starts_with(prefix.substr(0, kMagic.size()))) throw InputError("{}: not a Megaloom trace", name);
  if (prefix.size() < kMagic.size() + sizeof version) throw InputError("{}: the trace is cut off; copy it again", name);
  std::memcpy(&version, &prefix[kMagic.size()], sizeof version);
  if (version != kFormatVersion) {
    throw InputError("{}: has trace format {} and this Megaloom reads format {}; {}", name, version, kFormatVersion,
                     version > kFormatVersion ? "upgrade Megaloom" : "record it again");
  }
}

Trace read_trace(std::istream& file, const std::string& name) {
  read_version(file, name);
  Decompressor stream(file, name);
  Trace trace;
  std::string header;
  read_array(stream, header);
  read_array(stream, trace.events);
  read_array(stream, trace.tasks);
  read_array(stream, trace.links);
  read_array(stream, trace.spans);
  stream.finish();
  try {
    nlohmann::json::parse(header).get_to(trace);
  } catch (const nlohmann::json::exception& error) {
    stream.damaged(std::string(error.what()).substr(0, 120));
  }
  if (const auto contradiction = find_contradiction(trace)) stream.damaged(*contradiction);
  return trace;
}

}  // namespace

bool is_trace_file(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return path.extension() == ".trace";
  std::ifstream file(path, std::ios::binary);
  return path.extension() == ".trace" || read_prefix(file, 8) == kMagic.substr(0, 8);
}

std::string encode(const Trace& trace) {
  std::string contents(kMagic);
  contents.append(reinterpret_cast<const char*>(&kFormatVersion), sizeof kFormatVersion);
  Compressor stream(contents);
  write_array(stream, nlohmann::json(trace).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
  write_array(stream, trace.events);
  write_array(stream, trace.tasks);
  write_array(stream, trace.links);
  write_array(stream, trace.spans);
  stream.finish();
  return contents;
}

void save(const Trace& trace, const std::filesystem::path& path) { write_output(path, encode(trace)); }

Trace decode(const std::string& bytes, const std::string& name) {
  std::istringstream stream(bytes);
  return read_trace(stream, name);
}

Trace load(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("{}: cannot be read: {}", path.string(), std::generic_category().message(errno));
  return read_trace(file, path);
}

}  // namespace megaloom::trace
