#pragma once

#include <map>

#include "runtime/launcher/device.h"
#include "runtime/launcher/manifest.h"

namespace megaloom::launcher {

/// A pool of pages for every cache tensor of a model, each laid out as [page, head, token, dim], and the table of
/// which sequence holds which.
class KvCache {
 public:
  KvCache(Device& device, const Manifest& manifest, int pages);

  /// Gives a sequence pages enough for `length` positions, and returns all that it holds, in order.
  const std::vector<int>& reserve(int sequence, int length);
  void release(int sequence);

  [[nodiscard]] int pages() const { return pages_; }
  [[nodiscard]] int page_tokens() const { return page_tokens_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] Address address(const Manifest::Tensor& cache) const {
    return buffer_.address() + cache.offset * pages_ * page_tokens_;
  }

 private:
  int pages_;
  int page_tokens_;
  Buffer buffer_;
  std::vector<int> free_;
  std::map<int, std::vector<int>> held_;
};

}  // namespace megaloom::launcher
