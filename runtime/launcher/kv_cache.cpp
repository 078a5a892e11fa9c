#include "runtime/launcher/kv_cache.h"

#include <numeric>

#include "runtime/launcher/error.h"

namespace megaloom::launcher {

KvCache::KvCache(Device& device, const Manifest& manifest, int pages)
    : pages_(pages),
      page_tokens_(manifest.kv_page_tokens),
      buffer_(device, manifest.cache_bytes_per_token * pages * page_tokens_),
      free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

const std::vector<int>& KvCache::reserve(int sequence, int length) {
  std::vector<int>& held = held_[sequence];
  const std::size_t needed = (length + page_tokens_ - 1) / page_tokens_;
  if (needed > held.size() + free_.size()) {
    throw Error(Error::Kind::kArgument, "the KV cache has too few free pages for " + std::to_string(length) +
                                            " positions of sequence " + std::to_string(sequence));
  }
  for (; held.size() < needed; free_.pop_back()) held.push_back(free_.back());
  return held;
}

void KvCache::release(int sequence) {
  const std::vector<int>& held = held_[sequence];
  free_.insert(free_.end(), held.rbegin(), held.rend());
  held_.erase(sequence);
}

}  // namespace megaloom::launcher
