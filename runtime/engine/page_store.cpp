#include "runtime/engine/page_store.h"

#include <utility>

namespace megaloom::runtime {

PageStore::PageStore(int pages) : pages_(pages) {
  for (int page = 0; page < pages; ++page) pages_[page].place = idle_.insert(idle_.end(), page);
}

int PageStore::take() {
  const int page = idle_.front();
  if (const auto content = std::exchange(pages_[page].content, std::nullopt)) contents_.erase(*content);
  hold(page);
  return page;
}

void PageStore::hold(int page) {
  if (pages_[page].holders++ == 0) idle_.erase(pages_[page].place);
}

void PageStore::drop(int page) {
  Page& own = pages_[page];
  if (--own.holders == 0) own.place = idle_.insert(own.content ? idle_.end() : idle_.begin(), page);
}

const PageStore::Content* PageStore::find(const Key& key) const {
  const auto found = contents_.find(key);
  return found == contents_.end() ? nullptr : &found->second;
}

const PageStore::Content& PageStore::offer(Key key, Content content) {
  const auto [first, is_new] = contents_.try_emplace(std::move(key), content);
  if (is_new) pages_[content.page].content = first;
  return first->second;
}

void PageStore::forget() {
  for (const auto& [key, content] : std::exchange(contents_, {})) pages_[content.page].content.reset();
}

}  // namespace megaloom::runtime
