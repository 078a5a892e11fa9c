#include "runtime/kernel/kv_cache.h"

namespace megaloom::runtime {

abi::CacheStrides dense_strides(const Manifest::Pool& pool, int page_tokens) {
  const abi::u32 token = pool.value_bytes * pool.width;
  return {token * page_tokens * pool.heads, token, abi::u64{token} * page_tokens};
}

KvCache::KvCache(Device& device, const Manifest& manifest, const CacheSize& size)
    : view_{.table = {.table_stride = (size.context + manifest.kv_page_tokens - 1) / manifest.kv_page_tokens,
                      .page_tokens = manifest.kv_page_tokens,
                      .pages = static_cast<abi::u32>(size.pages(manifest.kv_page_tokens))},
            .sequences = size.sequences,
            .context = size.context},
      buffer_(device, manifest.cache_bytes_per_token * view_.table.pages * manifest.kv_page_tokens),
      table_(device, sizeof(int) * size.sequences * view_.table.table_stride) {
  view_.table.table = table_.as<int>();
  for (const Manifest::Pool& pool : manifest.pools) {
    const std::int64_t offset = manifest.tensors[pool.tensor].offset * view_.table.pages * manifest.kv_page_tokens;
    view_.pools.push_back({buffer_.address() + offset, dense_strides(pool, manifest.kv_page_tokens)});
  }
}

}  // namespace megaloom::runtime
