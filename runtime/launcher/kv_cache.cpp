#include "runtime/launcher/kv_cache.h"

#include <numeric>

#include "runtime/launcher/error.h"

namespace megaloom::launcher {

KvCache::KvCache(Device& device, const Manifest& manifest, const CacheSize& size)
    : device_(device),
      size_(size),
      page_tokens_(manifest.kv_page_tokens),
      pages_(static_cast<int>(size.pages(page_tokens_))),
      buffer_(device, manifest.cache_bytes_per_token * pages_ * page_tokens_),
      table_(device, sizeof(int) * size.sequences * table_stride()),
      free_(pages_),
      held_(size.sequences) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

const std::vector<int>& KvCache::reserve(int sequence, int length) {
  const std::size_t needed = (length + page_tokens_ - 1) / page_tokens_;
  if (sequence < 0 || sequence >= size_.sequences || length > size_.context ||
      needed > held_[sequence].size() + free_.size()) {
    throw Error(Error::Kind::kArgument, "the KV cache has no room for " + std::to_string(length) +
                                            " positions of sequence " + std::to_string(sequence));
  }
  std::vector<int>& held = held_[sequence];
  if (held.size() >= needed) return held;
  for (; held.size() < needed; free_.pop_back()) held.push_back(free_.back());
  device_.upload(table_.address() + sizeof(int) * sequence * table_stride(), std::as_bytes(std::span(held)));
  return held;
}

void KvCache::release(int sequence) {
  std::vector<int>& held = held_.at(sequence);
  free_.insert(free_.end(), held.rbegin(), held.rend());
  held.clear();
}

}  // namespace megaloom::launcher
