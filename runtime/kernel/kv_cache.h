#pragma once

#include "manifest/manifest.h"
#include "runtime/device/device.h"

namespace megaloom::runtime {

struct CacheSize {
  int sequences = 1;
  int context = 1;          ///< positions of the longest sequence
  std::int64_t tokens = 0;  ///< in all; 0 for enough that every sequence can be the longest

  [[nodiscard]] std::int64_t pages(int page_tokens) const {
    return tokens > 0 ? (tokens + page_tokens - 1) / page_tokens
                      : std::int64_t{sequences} * ((context + page_tokens - 1) / page_tokens);
  }
};

/// Where a paged cache lies, whoever owns it.
struct CacheView {
  struct Pool {
    Address address;
    abi::CacheStrides strides;
  };

  std::vector<Pool> pools;  ///< in the manifest's order
  abi::PageTable table{};
  int sequences = 0;  ///< rows of the table
  int context = 0;    ///< positions of the longest sequence
};

/// Of [page, head, token, width], the layout that is quickest to stream.
abi::CacheStrides dense_strides(const Manifest::Pool& pool, int page_tokens);

/// Memory for every pool of a model, and for a page table that someone else fills.
class KvCache {
 public:
  KvCache(Device& device, const Manifest& manifest, const CacheSize& size);

  [[nodiscard]] const CacheView& view() const { return view_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  CacheView view_;
  Buffer buffer_;
  Buffer table_;
};

}  // namespace megaloom::runtime
