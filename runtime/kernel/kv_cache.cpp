#include "runtime/kernel/kv_cache.h"

#include <numeric>

#include "manifest/error.h"

namespace megaloom::runtime {

KvCache::KvCache(Device& device, const Manifest& manifest, const CacheSize& size)
    : device_(device),
      view_{.pages = static_cast<int>(size.pages(manifest.kv_page_tokens)),
            .page_tokens = manifest.kv_page_tokens,
            .table_stride = (size.context + manifest.kv_page_tokens - 1) / manifest.kv_page_tokens,
            .sequences = size.sequences,
            .context = size.context},
      buffer_(device, manifest.cache_bytes_per_token * view_.pages * view_.page_tokens),
      table_(device, sizeof(int) * size.sequences * view_.table_stride),
      free_(view_.pages),
      held_(size.sequences) {
  std::iota(free_.rbegin(), free_.rend(), 0);
  view_.table = table_.as<int>();
  for (const Manifest::Tensor& tensor : manifest.tensors) {
    if (tensor.space != Manifest::Space::kCache) continue;
    view_.pools[tensor.name] = buffer_.address() + tensor.offset * view_.pages * view_.page_tokens;
  }
}

const std::vector<int>& KvCache::reserve(int sequence, int length) {
  const std::size_t needed = (length + view_.page_tokens - 1) / view_.page_tokens;
  if (sequence < 0 || sequence >= view_.sequences || length > view_.context ||
      needed > held_[sequence].size() + free_.size()) {
    throw Error(Failure::kInput, "the KV cache has no room for " + std::to_string(length) + " positions of sequence " +
                                     std::to_string(sequence));
  }
  std::vector<int>& held = held_[sequence];
  if (held.size() >= needed) return held;
  for (; held.size() < needed; free_.pop_back()) held.push_back(free_.back());
  device_.upload(table_.address() + sizeof(int) * sequence * view_.table_stride, std::as_bytes(std::span(held)));
  return held;
}

void KvCache::release(int sequence) {
  std::vector<int>& held = held_.at(sequence);
  free_.insert(free_.end(), held.rbegin(), held.rend());
  held.clear();
}

}  // namespace megaloom::runtime
