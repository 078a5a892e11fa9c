#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <vector>

namespace megaloom::runtime {

/// The pages of one page table, counted by reference. A page that nobody holds keeps its contents until it is needed,
/// least recently used first.
class PageStore {
 public:
  /// A page's tokens themselves, with the name of all before them: a hash could collide.
  using Key = std::pair<std::uint64_t, std::vector<int>>;
  struct Content {
    int page;
    std::uint64_t prefix;  ///< names the tokens up to its end; never used for others
  };

  explicit PageStore(int pages);

  /// Holds a page that nobody did. One must be available.
  int take();
  void hold(int page);
  void drop(int page);

  /// Null if no page has it.
  [[nodiscard]] const Content* find(const Key& key) const;
  /// Says what a held page has. Returns the content of the first page that had the same.
  const Content& offer(Key key, Content content);
  void forget();

  [[nodiscard]] int total() const { return static_cast<int>(pages_.size()); }
  [[nodiscard]] int available() const { return static_cast<int>(idle_.size()); }
  [[nodiscard]] int cached() const { return static_cast<int>(contents_.size()); }

 private:
  struct Page {
    int holders = 0;
    std::list<int>::iterator place;  ///< in `idle_`, while it has no holder
    std::optional<std::map<Key, Content>::iterator> content;
  };

  std::vector<Page> pages_;
  std::list<int> idle_;  ///< the first is given out next
  std::map<Key, Content> contents_;
};

}  // namespace megaloom::runtime
