#pragma once

#include "runtime/launcher/device.h"
#include "runtime/launcher/manifest.h"

namespace megaloom::launcher {

struct CacheSize {
  int sequences = 1;
  int context = 1;          ///< positions of the longest sequence
  std::int64_t tokens = 0;  ///< in all; 0 for enough that every sequence can be the longest

  [[nodiscard]] std::int64_t pages(int page_tokens) const {
    return tokens > 0 ? (tokens + page_tokens - 1) / page_tokens
                      : std::int64_t{sequences} * ((context + page_tokens - 1) / page_tokens);
  }
};

/// A pool of pages for every cache tensor of a model, each laid out as [page, head, token, dim], and the table of
/// which sequence holds which. Either the host assigns the pages, with `reserve`, or a Server does.
class KvCache {
 public:
  KvCache(Device& device, const Manifest& manifest, const CacheSize& size);

  /// Gives a sequence pages enough for `length` positions, and returns all that it holds, in order.
  const std::vector<int>& reserve(int sequence, int length);
  void release(int sequence);

  [[nodiscard]] const CacheSize& size() const { return size_; }
  [[nodiscard]] int pages() const { return pages_; }
  [[nodiscard]] int page_tokens() const { return page_tokens_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] int* table() const { return table_.as<int>(); }
  [[nodiscard]] int table_stride() const { return (size_.context + page_tokens_ - 1) / page_tokens_; }
  [[nodiscard]] Address address(const Manifest::Tensor& cache) const {
    return buffer_.address() + cache.offset * pages_ * page_tokens_;
  }

 private:
  Device& device_;
  CacheSize size_;
  int page_tokens_;
  int pages_;
  Buffer buffer_;
  Buffer table_;
  std::vector<int> free_;
  std::vector<std::vector<int>> held_;
};

}  // namespace megaloom::launcher
