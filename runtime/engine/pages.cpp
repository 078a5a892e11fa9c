#include "runtime/engine/pages.h"

#include <utility>

namespace megaloom::runtime {

PageAllocator::PageAllocator(int pages, int page_tokens) : page_tokens_(page_tokens), pages_(pages) {
  for (int page = 0; page < pages; ++page) pages_[page].place = idle_.insert(idle_.end(), page);
}

PageAllocator::Lease PageAllocator::share(std::span<const int> tokens) {
  Lease lease;
  for (; lease.known_pages < std::ssize(tokens) / page_tokens_; ++lease.known_pages) {
    const auto found = contents_.find(next_key(lease, tokens));
    if (found == contents_.end()) break;
    hold(lease, found->second.page);
    lease.prefix = found->second.prefix;
  }
  return lease;
}

bool PageAllocator::grow(Lease& lease, std::int64_t positions) {
  if (pages_for(positions) - std::ssize(lease.pages) > available()) return false;
  while (std::ssize(lease.pages) < pages_for(positions)) {
    if (const auto content = std::exchange(pages_[idle_.front()].content, std::nullopt)) contents_.erase(*content);
    hold(lease, idle_.front());
  }
  return true;
}

void PageAllocator::remember(Lease& lease, std::span<const int> computed) {
  for (; lease.known_pages < std::ssize(computed) / page_tokens_; ++lease.known_pages) {
    const int page = lease.pages[lease.known_pages];
    const auto [content, is_first] = contents_.try_emplace(next_key(lease, computed), Content{page, ++prefixes_});
    if (is_first) pages_[page].content = content;
    lease.prefix = content->second.prefix;
  }
}

void PageAllocator::release(Lease& lease) {
  // From the end, which is of no use without the pages before it.
  for (; !lease.pages.empty(); lease.pages.pop_back()) {
    Page& page = pages_[lease.pages.back()];
    if (--page.holders == 0) page.place = idle_.insert(page.content ? idle_.end() : idle_.begin(), lease.pages.back());
  }
  lease = {};
}

void PageAllocator::forget() {
  for (const auto& [key, content] : std::exchange(contents_, {})) pages_[content.page].content.reset();
}

PageAllocator::Key PageAllocator::next_key(const Lease& lease, std::span<const int> tokens) const {
  const std::span own = tokens.subspan(static_cast<std::size_t>(lease.known_pages) * page_tokens_, page_tokens_);
  return {lease.prefix, {own.begin(), own.end()}};
}

void PageAllocator::hold(Lease& lease, int page) {
  if (pages_[page].holders++ == 0) idle_.erase(pages_[page].place);
  lease.pages.push_back(page);
}

}  // namespace megaloom::runtime
