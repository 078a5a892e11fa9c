#include "runtime/bundle/buffers.h"

#include <algorithm>
#include <set>

#include "manifest/error.h"

namespace megaloom::bundle {
namespace {

/// One of a rank's buffers.
struct Piece {
  enum Writer : std::uint8_t { kCaller, kOwner, kAnyRank };

  std::string name;
  const void* data;
  std::size_t bytes;
  Writer writer;
  std::size_t alignment = 32;
};

std::vector<Piece> row_pieces(const Description& description, const bundle_info& info, const bundle_buffers& buffers) {
  const std::size_t rows = info.max_tokens;
  if (description.ports.empty()) {
    return {{"token_ids", buffers.token_ids, 4 * rows, Piece::kCaller},
            {"positions", buffers.positions, 4 * rows, Piece::kCaller},
            {"sequence_ids", buffers.sequence_ids, 4 * rows, Piece::kCaller},
            {"sampling", buffers.sampling, sizeof(bundle_sampling) * rows, Piece::kCaller},
            {"next_tokens", buffers.next_tokens, 4 * rows, Piece::kOwner},
            {"logits", buffers.logits, 4 * rows * info.logits_stride, Piece::kAnyRank}};
  }
  std::vector<Piece> pieces;
  pieces.reserve(description.ports.size());
  for (const bundle_port& port : description.ports) {
    pieces.push_back({port.name, buffers.ports == nullptr ? nullptr : buffers.ports[pieces.size()],
                      row_bytes(port) * rows, port.is_output != 0 ? Piece::kAnyRank : Piece::kCaller});
  }
  return pieces;
}

/// Named for messages.
std::vector<Piece> all_pieces(const Description& description, const bundle_info& info,
                              std::span<const bundle_buffers> ranks, std::size_t rank) {
  const bundle_buffers& buffers = ranks[rank];
  const std::string whose = ranks.size() > 1 ? "rank " + std::to_string(rank) + "'s " : "";
  std::vector<Piece> pieces = row_pieces(description, info, buffers);
  pieces.push_back({"workspace", buffers.workspace, static_cast<std::size_t>(info.workspace_bytes), Piece::kAnyRank,
                    GuestDevice::kAlignment});
  if (description.ports.empty()) {
    require(buffers.keys != nullptr && buffers.values != nullptr, whose, "keys or values is null");
    pieces.push_back({"page_table", buffers.page_table,
                      std::size_t{4} * buffers.page_table_rows * buffers.page_table_stride, Piece::kCaller});
    const std::size_t pool_bytes = std::size_t{2} * buffers.pages * info.kv_heads * info.page_tokens * info.head_dim;
    for (int layer = 0; layer < info.layers; ++layer) {
      pieces.push_back({"keys[" + std::to_string(layer) + "]", buffers.keys[layer], pool_bytes, Piece::kOwner});
      pieces.push_back({"values[" + std::to_string(layer) + "]", buffers.values[layer], pool_bytes, Piece::kOwner});
    }
  } else {
    require(buffers.ports != nullptr, whose, "ports is null");
  }
  for (Piece& piece : pieces) piece.name.insert(0, whose);
  return pieces;
}

void check_sizes(const bundle_info& info, const bundle_buffers& buffers, const bundle_buffers& first) {
  require(buffers.workspace_bytes >= info.workspace_bytes, "the workspace has ", buffers.workspace_bytes,
          " bytes and needs ", info.workspace_bytes);
  if (info.ports > 0) return;
  require(buffers.pages > 0 && buffers.page_table_rows > 0 && buffers.page_table_stride > 0,
          "pages, page_table_rows and page_table_stride must be above 0");
  require(buffers.pages == first.pages && buffers.page_table_rows == first.page_table_rows &&
              buffers.page_table_stride == first.page_table_stride,
          "all ranks need the same pages, page_table_rows and page_table_stride");
}

}  // namespace

runtime::Bindings rows_in(const Description& description, const bundle_buffers& buffers) {
  runtime::Bindings rows;
  for (const Piece& piece : row_pieces(description, {}, buffers)) rows[piece.name] = address_of(piece.data);
  return rows;
}

runtime::CacheView cache_in(const Description& description, const bundle_info& info, const bundle_buffers& buffers) {
  const std::int64_t table_positions = std::int64_t{buffers.page_table_stride} * info.page_tokens;
  runtime::CacheView cache = {.pages = buffers.pages,
                              .page_tokens = info.page_tokens,
                              .table = buffers.page_table,
                              .table_stride = buffers.page_table_stride,
                              .sequences = std::min(buffers.page_table_rows, info.max_sequences),
                              .context = static_cast<int>(std::min<std::int64_t>(table_positions, info.max_context))};
  for (std::size_t index = 0; index < description.caches.size(); ++index)
    cache.pools[description.caches[index]] = address_of((index % 2 == 0 ? buffers.keys : buffers.values)[index / 2]);
  return cache;
}

void check_buffers(const Description& description, const bundle_info& info, std::span<const bundle_buffers> ranks) {
  std::set<int> gpus;
  std::map<const void*, std::size_t> written;  // with the rank that it belongs to
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    gpus.insert(ranks[rank].device);
    for (const Piece& piece : all_pieces(description, info, ranks, rank)) {
      require(piece.data != nullptr, piece.name, " is null");
      require(address_of(piece.data) % piece.alignment == 0, piece.name, " is not aligned to ", piece.alignment,
              " bytes");
      require(piece.writer == Piece::kCaller || written.try_emplace(piece.data, rank).first->second == rank, piece.name,
              " is another rank's too, and each needs its own");
    }
    check_sizes(info, ranks[rank], ranks.front());
  }
  require(std::ssize(gpus) == info.gpus, "these kernels were exported for ", info.ranks, " ranks on ",
          info.gpus == 1 ? "one GPU" : "a GPU each", ", and the buffers name ", gpus.size());
}

void check_reach(const Description& description, const bundle_info& info, std::span<const bundle_buffers> ranks,
                 GuestDevices& devices) {
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    for (const Piece& piece : all_pieces(description, info, ranks, rank)) {
      for (std::size_t user = 0; user < ranks.size(); ++user) {
        if (user == rank || piece.writer == Piece::kAnyRank)
          devices[user].require_reach(piece.name, piece.data, piece.bytes);
      }
    }
  }
}

}  // namespace megaloom::bundle
