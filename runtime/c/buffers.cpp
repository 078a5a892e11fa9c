#include "runtime/c/buffers.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace megaloom::runtime {
namespace {

/// Returns the values from its first to its last, after refusing strides under which two would share a place.
std::int64_t extent_of(const std::string& name, const megaloom_pool& given, const Pool& pool, int pages, int rows) {
  std::array<std::pair<std::int64_t, std::int64_t>, 3> axes = {
      {{given.page_stride, pages}, {given.head_stride, pool.heads}, {given.token_stride, rows}}};
  std::ranges::sort(axes);
  std::int64_t extent = pool.width;
  for (const auto& [stride, count] : axes) {
    if (count == 1) continue;
    require(stride >= extent, name, " has strides under which its values overlap");
    require(stride < std::int64_t{1} << 40 && stride * pool.value_bytes % 16 == 0, name,
            " needs strides that are multiples of ", 16 / pool.value_bytes, " values");
    extent += stride * (count - 1);
  }
  return extent;
}

abi::CacheStrides strides_of(const std::string& name, const megaloom_pool& given, const Pool& pool, int pages,
                             int rows) {
  const std::int64_t page = pages > 1 ? given.page_stride : 0;
  const std::int64_t token = rows > 1 ? given.token_stride : 0;
  require(std::max(page, token) <= UINT32_MAX / std::max(pool.value_bytes, 2), name,
          " needs page and token strides of under 4 GB");
  const bool is_contiguous =
      (rows == 1 || token == pool.width) && (pool.heads == 1 || given.head_stride == std::int64_t{rows} * pool.width);
  require(!pool.is_recurrent() || is_contiguous, name, " is a recurrent state, so each sequence's must be contiguous");
  return {static_cast<abi::u32>(pool.value_bytes * page), static_cast<abi::u32>(pool.value_bytes * token),
          static_cast<abi::u64>(pool.value_bytes * given.head_stride)};
}

}  // namespace

LentBuffers::LentBuffers(const Package& package, const megaloom_setup& setup)
    : has_ranks_(package.buckets.back().manifest.devices.size() > 1) {
  const Manifest& manifest = package.buckets.back().manifest;
  const std::int64_t needed = Model::workspace_bytes(package);
  const megaloom_buffers& first = *setup.buffers;
  for (const megaloom_buffers& buffers : std::span(setup.buffers, manifest.devices.size())) {
    const std::size_t rank = ranks_.size();
    ranks_.emplace_back();
    ranks_.back().workspace.emplace(add("workspace", buffers.workspace, needed, Piece::kAnyRank, Workspace::kAlignment),
                                    needed);
    require(buffers.workspace_bytes >= needed, "the workspace has ", buffers.workspace_bytes, " bytes and needs ",
            needed);
    if (package.is_program()) {
      add_ports(package, buffers);
      continue;
    }
    require(buffers.pages > 0 && buffers.page_table_rows > 0 && buffers.page_table_stride > 0,
            "pages, page_table_rows and page_table_stride must be above 0");
    require(buffers.pages == first.pages && buffers.page_table_rows == first.page_table_rows &&
                buffers.page_table_stride == first.page_table_stride,
            "all ranks need the same pages, page_table_rows and page_table_stride");
    add_rows(package, buffers);
    add_cache(package, buffers, setup.pools != nullptr ? setup.pools + rank * manifest.pools.size() : nullptr);
  }
}

Address LentBuffers::add(const std::string& name, const void* data, std::size_t bytes, Piece::Writer writer,
                         std::size_t alignment) {
  const std::size_t rank = ranks_.size() - 1;
  const Piece piece = {rank, has_ranks_ ? concat("rank ", rank, "'s ", name) : name, data, bytes, writer};
  require(data != nullptr, piece.name, " is null");
  require(address_of(data) % alignment == 0, piece.name, " is not aligned to ", alignment, " bytes");
  const auto collides = [&](const Piece& other) { return other.rank != rank && other.data == data; };
  require(writer == Piece::kCaller || std::ranges::none_of(pieces_, collides), piece.name,
          " is another rank's too, and each needs its own");
  pieces_.push_back(piece);
  return address_of(data);
}

void LentBuffers::add_ports(const Package& package, const megaloom_buffers& buffers) {
  require(buffers.ports != nullptr, "ports is null");
  for (std::size_t index = 0; index < package.ports.size(); ++index) {
    const Package::Port& port = package.ports[index];
    ranks_.back().rows[port.name] =
        add(port.name, buffers.ports[index], package.buckets.back().manifest.exchanged(port.name).bytes,
            port.is_output ? Piece::kAnyRank : Piece::kCaller);
  }
}

void LentBuffers::add_rows(const Package& package, const megaloom_buffers& buffers) {
  const auto bind = [&](const char* name, const void* data, Piece::Writer writer) {
    ranks_.back().rows[name] = add(name, data, package.buckets.back().manifest.exchanged(name).bytes, writer);
  };
  bind("token_ids", buffers.token_ids, Piece::kCaller);
  bind("positions", buffers.positions, Piece::kCaller);
  bind("sequence_ids", buffers.sequence_ids, Piece::kCaller);
  bind("sampling", buffers.sampling, Piece::kCaller);
  bind("next_tokens", buffers.next_tokens, Piece::kOwner);
  bind("logits", buffers.logits, Piece::kAnyRank);
}

void LentBuffers::add_cache(const Package& package, const megaloom_buffers& buffers, const megaloom_pool* pools) {
  const Manifest& manifest = package.buckets.back().manifest;
  const std::int64_t table_positions = std::int64_t{buffers.page_table_stride} * manifest.kv_page_tokens;
  CacheView& cache = ranks_.back().cache;
  cache = {.table = {buffers.page_table, buffers.page_table_stride, manifest.kv_page_tokens,
                     static_cast<abi::u32>(buffers.pages)},
           .sequences = buffers.page_table_rows,
           .context = static_cast<int>(std::min<std::int64_t>(table_positions, package.max_context))};
  add("page_table", buffers.page_table, sizeof(int) * buffers.page_table_rows * buffers.page_table_stride,
      Piece::kCaller);
  cache.window_table = cache.table;
  const bool is_uniform = manifest.has_uniform_cache();
  require(pools != nullptr || is_uniform,
          "this model's layers do not all have keys and values of one shape; give their pools to create_with");
  require(pools != nullptr || (buffers.keys != nullptr && buffers.values != nullptr), "keys or values is null");
  for (const Pool& pool : manifest.pools) {
    const bool is_values = pool.kind == Pool::Kind::kValues;
    const std::string name =
        is_uniform ? concat(is_values ? "values[" : "keys[", pool.layer, "]") : manifest.tensors[pool.tensor].name;
    const int size = pool.value_bytes;
    const int pages = pool.is_recurrent() ? buffers.page_table_rows : buffers.pages;
    const int rows = pool.page_rows(manifest.kv_page_tokens);
    const auto [page, token, head] = dense_strides(pool, manifest.kv_page_tokens);
    const megaloom_pool given = pools != nullptr
                                    ? pools[cache.pools.size()]
                                    : megaloom_pool{(is_values ? buffers.values : buffers.keys)[pool.layer],
                                                    page / size, static_cast<std::int64_t>(head / size), token / size};
    const abi::CacheStrides strides = strides_of(name, given, pool, pages, rows);
    require(!is_values || std::memcmp(&strides, &cache.pools.back().strides, sizeof strides) == 0, name,
            " needs the strides of that layer's keys");
    cache.pools.push_back(
        {add(name, given.data, size * extent_of(name, given, pool, pages, rows), Piece::kOwner, 16), strides});
  }
}

std::vector<Model::Memory> LentBuffers::on(std::deque<CudaDevice>& devices) const {
  std::vector<Model::Memory> all = ranks_;
  for (std::size_t user = 0; user < all.size(); ++user) {
    all[user].device = &devices[user];
    for (const Piece& piece : pieces_) {
      if (piece.rank == user || piece.writer == Piece::kAnyRank)
        devices[user].require_reach(piece.name, piece.data, piece.bytes);
    }
  }
  return all;
}

}  // namespace megaloom::runtime
