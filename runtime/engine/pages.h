#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace megaloom::runtime {

/// The one owner of a KV cache's pages. They are counted by reference, so that sequences with a common prefix share
/// them. A full page that nobody holds keeps its contents until it is needed, least recently used first.
class PageAllocator {
 public:
  /// One sequence's pages.
  struct Lease {
    std::vector<int> pages;
    int known_pages = 0;       ///< at the front, whose tokens the allocator has seen
    std::uint64_t prefix = 0;  ///< names those tokens
  };

  PageAllocator(int pages, int page_tokens);

  /// The cached pages that hold the start of these tokens.
  Lease share(std::span<const int> tokens);
  /// To enough pages for so many positions. If there are too few, it takes none and returns false.
  bool grow(Lease& lease, std::int64_t positions);
  /// Offers others the full pages of tokens that have been computed.
  void remember(Lease& lease, std::span<const int> computed);
  void release(Lease& lease);
  /// For when the pages' contents are no longer what was remembered. No lease may be out.
  void forget();

  [[nodiscard]] int pages_for(std::int64_t positions) const {
    return static_cast<int>((positions + page_tokens_ - 1) / page_tokens_);
  }
  [[nodiscard]] int page_tokens() const { return page_tokens_; }
  [[nodiscard]] int total() const { return static_cast<int>(pages_.size()); }
  [[nodiscard]] int available() const { return static_cast<int>(idle_.size()); }
  [[nodiscard]] int cached() const { return static_cast<int>(contents_.size()); }

 private:
  /// A page's tokens themselves, with the name of all before them: a hash could collide.
  using Key = std::pair<std::uint64_t, std::vector<int>>;
  struct Content {
    int page;
    std::uint64_t prefix;  ///< that ends with it; never used again
  };
  struct Page {
    int holders = 0;
    std::list<int>::iterator place;  ///< in `idle_`, while it has no holder
    std::optional<std::map<Key, Content>::iterator> content;
  };

  [[nodiscard]] Key next_key(const Lease& lease, std::span<const int> tokens) const;
  void hold(Lease& lease, int page);

  int page_tokens_;
  std::vector<Page> pages_;
  std::list<int> idle_;  ///< the first is given out next
  std::map<Key, Content> contents_;
  std::uint64_t prefixes_ = 0;
};

}  // namespace megaloom::runtime
