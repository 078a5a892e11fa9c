#include "runtime/kernel/kv_cache.h"

namespace megaloom::runtime {

abi::CacheStrides dense_strides(const Pool& pool, int page_tokens) {
  const abi::u32 row = pool.value_bytes * pool.width;
  return {static_cast<abi::u32>(pool.page_bytes(page_tokens)), row, abi::u64{row} * pool.page_rows(page_tokens)};
}

KvCache::KvCache(Device& device, const Manifest& manifest, const CacheSize& size)
    : layout_(layout_of(manifest, size)),
      buffer_(device, layout_.bytes),
      table_(device, sizeof(int) * size.sequences * layout_.table_stride),
      window_table_(device, layout_.window > 0 ? table_.bytes() : 0),
      state_copies_(device, size.state_copies > 1 ? sizeof(abi::StateCopies) * size.sequences : 0),
      view_{
          .table = {table_.as<int>(), layout_.table_stride, layout_.page_tokens, static_cast<abi::u32>(layout_.pages)},
          .window_table = {window_table_.as<int>(), layout_.table_stride, layout_.page_tokens,
                           static_cast<abi::u32>(layout_.window_pages)},
          .window = layout_.window,
          .state_copies = state_copies_.as<abi::StateCopies>(),
          .sequences = size.sequences,
          .context = size.context} {
  Address next = buffer_.address();
  for (const Pool& pool : manifest.pools) {
    view_.pools.push_back({next, dense_strides(pool, layout_.page_tokens)});
    next += layout_.bytes_of(pool);
  }
}

}  // namespace megaloom::runtime
