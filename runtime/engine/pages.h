#pragma once

#include <climits>
#include <span>

#include "runtime/engine/page_store.h"

namespace megaloom::runtime {

/// The one owner of a KV cache's pages. Sequences with a common prefix share them. Windowed layers have pages of their
/// own, which a sequence gives back as its window leaves them behind.
class PageAllocator {
 public:
  /// One sequence's pages.
  struct Lease {
    std::vector<int> pages;
    std::vector<int> window_pages;  ///< of the same positions, though they may end sooner
    int left_behind = 0;            ///< at the front of those, which it does not hold
    int known_pages = 0;            ///< at the front, whose tokens the allocator has seen
    std::uint64_t prefix = 0;       ///< names those tokens
  };

  /// `window` is the widest, or 0 if no layer has pages of its own.
  PageAllocator(int pages, int page_tokens, int window = 0, int window_pages = 0)
      : page_tokens_(page_tokens), window_(window), whole_(pages), windowed_(window_pages) {}

  /// The cached pages that hold the start of these tokens, as far as the window before their end is cached too.
  Lease share(std::span<const int> tokens);
  /// To enough pages for so many positions, but in windowed layers for no more than `window_end`. If there are too few,
  /// it takes none and returns false.
  bool grow(Lease& lease, std::int64_t positions, std::int64_t window_end = INT_MAX);
  /// Offers others the full pages of tokens that have been computed.
  void remember(Lease& lease, std::span<const int> computed);
  /// Gives back the pages that no token from this position on can see.
  void slide(Lease& lease, int position);
  void release(Lease& lease);
  /// For when the pages' contents are no longer what was remembered. No lease may be out.
  void forget();

  [[nodiscard]] int page_tokens() const { return page_tokens_; }
  [[nodiscard]] int total() const { return whole_.total(); }
  [[nodiscard]] int available() const { return whole_.available(); }
  [[nodiscard]] int cached() const { return whole_.cached(); }

 private:
  [[nodiscard]] int pages_for(std::int64_t positions) const {
    return static_cast<int>((positions + page_tokens_ - 1) / page_tokens_);
  }
  [[nodiscard]] int first_visible_page(int position) const;
  [[nodiscard]] PageStore::Key key_of(std::uint64_t prefix, std::span<const int> tokens, int page) const;
  [[nodiscard]] int resumable_pages(std::span<const PageStore::Content> cached) const;

  int page_tokens_;
  int window_;
  PageStore whole_;     ///< it names the prefixes, even where no layer keeps all positions
  PageStore windowed_;  ///< by those names alone
  std::uint64_t prefixes_ = 0;
};

}  // namespace megaloom::runtime
