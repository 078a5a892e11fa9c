#pragma once

#include "codegen/device/runtime/loader.cuh"

namespace megaloom::device {

constexpr int kBlockKeys = 16;

/// One split's share of some keys, in whole blocks. It may be empty.
struct KeyRange {
  int begin;
  int end;

  /// Of the keys that the tokens at positions `first` to `last` can see.
  template <int kWindow>
  static MEGALOOM_DEVICE KeyRange of(int first, int last, int split, int splits) {
    const int first_visible = kWindow == 0 ? 0 : greatest(first + 1 - kWindow, 0);
    const int share = round_up(ceil_div(last + 1 - first_visible, splits), kBlockKeys);
    return {first_visible + split * share, least(first_visible + (split + 1) * share, last + 1)};
  }
};

/// An FP8 cache holds keys and values divided by these.
struct CacheScales {
  float keys = 1;
  float values = 1;

  template <class Config>
  static MEGALOOM_DEVICE CacheScales at(const char* address) {
    if constexpr (!Config::kFp8Cache) return {};
    const Words<2> both = load_constant<2>(address);
    return {as_float(both.word[0]), as_float(both.word[1])};
  }
};

/// One KV head of one sequence.
template <class Config>
struct CacheHead {
  static constexpr int kRowBytes = (Config::kFp8Cache ? 1 : 2) * Config::kHeadDim;
  /// A page of the ring holds this many keys, and then their values.
  static constexpr int kPageKeys = kPageBytes / (2 * kRowBytes) / kBlockKeys * kBlockKeys;
  static_assert(kRowBytes % 16 == 0);

  int sequence;
  int head;
  int strides;  ///< the operand

  static MEGALOOM_DEVICE const PageTable& table(const TaskView& task) {
    return Config::kWindow > 0 ? task.launch().window_cache : task.launch().cache;
  }

  [[nodiscard]] MEGALOOM_DEVICE u32 page(const TaskView& task, int position) const {
    const PageTable& cache = table(task);
    return cache.table[sequence * cache.table_stride + static_cast<u32>(position) / Config::kKvPageTokens];
  }

  [[nodiscard]] MEGALOOM_DEVICE u64 offset(const TaskView& task, u32 page, int position) const {
    const CacheStrides& by = task.cache_strides(strides);
    return static_cast<u64>(page) * by.page + head * by.head +
           static_cast<u64>(static_cast<u32>(position) % Config::kKvPageTokens) * by.token;
  }

  /// A page that is out of range reads as the first one.
  [[nodiscard]] MEGALOOM_DEVICE u64 source_of(const TaskView& task, int position) const {
    const u32 found = page(task, position);
    return offset(task, found < table(task).pages ? found : 0, position);
  }

  /// Opens a page for every kPageKeys of the range, and fills it with those before `stored`. `before_reading(end)`
  /// comes first, with the end of the page's keys.
  template <class Hook>
  MEGALOOM_DEVICE void stream(Loader& loader, const char* keys, const char* values, KeyRange range, int stored,
                              Hook before_reading) const {
    static_assert(kPageKeys > 0);
    MEGALOOM_NO_UNROLL
    for (int first = range.begin; first < range.end; first += kPageKeys) {
      const int end = greatest(least(least(first + kPageKeys, range.end), stored), first);
      u64 source = source_of(loader, first);
      before_reading(end);
      loader.open_page(2 * (end - first) * kRowBytes);
      MEGALOOM_NO_UNROLL
      for (int key = first; key < end;) {
        const bool is_dense = loader.cache_strides(strides).token == kRowBytes;
        const int count = is_dense ? least(end - key, Config::kKvPageTokens - key % Config::kKvPageTokens) : 1;
        loader.copy((key - first) * kRowBytes, keys + source, count * kRowBytes);
        loader.copy((kPageKeys + key - first) * kRowBytes, values + source, count * kRowBytes);
        key += count;
        if (key < end) source = source_of(loader, key);
      }
      loader.close_page();
    }
  }
};

}  // namespace megaloom::device
