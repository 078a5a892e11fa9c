#pragma once

#include "manifest/manifest.h"
#include "runtime/device/device.h"

namespace megaloom::runtime {

using megaloom::CacheSize;

/// Where a model's pools lie, whoever owns them.
struct CacheView {
  struct Place {
    Address address;
    abi::CacheStrides strides;
  };

  std::vector<Place> pools;  ///< in the manifest's order
  abi::PageTable table{};
  abi::PageTable window_table{};  ///< of the windowed pools
  int window = 0;                 ///< the widest of those, or 0 if their table is the other one
  abi::StateCopies* state_copies = nullptr;
  int sequences = 0;  ///< rows of the tables
  int context = 0;    ///< positions of the longest sequence

  [[nodiscard]] const abi::PageTable& table_of(const Pool& pool) const {
    return pool.window > 0 ? window_table : table;
  }
};

/// Of [page, head, row, width], the layout that is quickest to stream.
abi::CacheStrides dense_strides(const Pool& pool, int page_tokens);

/// For steps of up to the manifest's batch.
inline CacheLayout layout_of(const Manifest& manifest, const CacheSize& size) {
  return {manifest.pools, manifest.kv_page_tokens, manifest.batch, size};
}

/// Memory for every pool of a model, and for the tables, which someone else fills.
class KvCache {
 public:
  KvCache(Device& device, const Manifest& manifest, const CacheSize& size);

  [[nodiscard]] const CacheLayout& layout() const { return layout_; }
  [[nodiscard]] const CacheView& view() const { return view_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  CacheLayout layout_;
  Buffer buffer_;
  Buffer table_;
  Buffer window_table_;
  Buffer state_copies_;
  CacheView view_;
};

}  // namespace megaloom::runtime
