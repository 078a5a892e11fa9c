#pragma once

#include <map>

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

/// Tensors, by name, whose memory belongs to someone else.
using Bindings = std::map<std::string, Address>;

/// Where a paged cache lies, whoever owns it.
struct CacheView {
  Bindings pools;  ///< each laid out as [page, head, token, dim]
  int pages = 0;
  int page_tokens = 0;
  int* table = nullptr;  ///< [sequence][table_stride]
  int table_stride = 0;
  int sequences = 0;
  int context = 0;  ///< positions of the longest sequence
};

/// A pool of pages for every cache tensor of a model, and the table of
/// which sequence holds which. Either the host assigns the pages, with `reserve`, or a Server does.
class KvCache {
 public:
  KvCache(Device& device, const Manifest& manifest, const CacheSize& size);

  /// Gives a sequence pages enough for `length` positions, and returns all that it holds, in order.
  const std::vector<int>& reserve(int sequence, int length);
  void release(int sequence);

  [[nodiscard]] const CacheView& view() const { return view_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  Device& device_;
  CacheView view_;
  Buffer buffer_;
  Buffer table_;
  std::vector<int> free_;
  std::vector<std::vector<int>> held_;
};

}  // namespace megaloom::runtime
