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

/// One KV head of one sequence, in caches that are laid out as [page, head, token, dim].
template <class Config>
struct CacheHead {
  static constexpr int kRowBytes = 2 * Config::kHeadDim;
  /// A page of the ring holds this many keys, and then their values.
  static constexpr int kPageKeys = kPageBytes / (2 * kRowBytes) / kBlockKeys * kBlockKeys;
  static_assert(kRowBytes % 16 == 0 && kPageKeys > 0);

  int sequence;
  int head;

  [[nodiscard]] MEGALOOM_DEVICE u64 offset(const TaskView& task, int position) const {
    const u64 page = task.kv_page(sequence, position / Config::kKvPageTokens);
    return ((page * Config::kKvHeads + head) * Config::kKvPageTokens + position % Config::kKvPageTokens) * kRowBytes;
  }

  /// Opens a page for every kPageKeys of the range, and fills it with those before `stored`. `before_reading(end)`
  /// comes first, with the end of the page's keys.
  template <class Hook>
  MEGALOOM_DEVICE void stream(Loader& loader, const char* keys, const char* values, KeyRange range, int stored,
                              Hook before_reading) const {
    MEGALOOM_NO_UNROLL
    for (int first = range.begin; first < range.end; first += kPageKeys) {
      const int end = least(least(first + kPageKeys, range.end), stored);
      u64 source = offset(loader, first);
      before_reading(end);
      loader.open_page(2 * (end - first) * kRowBytes);
      MEGALOOM_NO_UNROLL
      for (int key = first; key < end;) {
        const int count = least(end - key, Config::kKvPageTokens - key % Config::kKvPageTokens);
        loader.copy((key - first) * kRowBytes, keys + source, count * kRowBytes);
        loader.copy((kPageKeys + key - first) * kRowBytes, values + source, count * kRowBytes);
        key += count;
        if (key < end) source = offset(loader, key);
      }
      loader.close_page();
    }
  }
};

}  // namespace megaloom::device
