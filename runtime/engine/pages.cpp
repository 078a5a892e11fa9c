#include "runtime/engine/pages.h"

#include <algorithm>

namespace megaloom::runtime {

PageAllocator::Lease PageAllocator::share(std::span<const int> tokens) {
  std::vector<PageStore::Content> cached;
  for (int page = 0; page < std::ssize(tokens) / page_tokens_; ++page) {
    const PageStore::Content* found = whole_.find(key_of(page > 0 ? cached.back().prefix : 0, tokens, page));
    if (found == nullptr) break;
    cached.push_back(*found);
  }
  Lease lease = {.known_pages = resumable_pages(cached)};
  for (const auto& [page, prefix] : std::span(cached).first(lease.known_pages)) {
    whole_.hold(lease.pages.emplace_back(page));
    lease.prefix = prefix;
  }
  if (window_ == 0) return lease;
  lease.left_behind = first_visible_page(lease.known_pages * page_tokens_);
  lease.window_pages.assign(lease.left_behind, -1);
  for (int page = lease.left_behind; page < lease.known_pages; ++page)
    windowed_.hold(lease.window_pages.emplace_back(windowed_.find({cached[page].prefix, {}})->page));
  return lease;
}

bool PageAllocator::grow(Lease& lease, std::int64_t positions, std::int64_t window_end) {
  const int pages = pages_for(positions);
  const int window_pages = window_ > 0 ? pages_for(std::min(positions, window_end)) : 0;
  if (pages - std::ssize(lease.pages) > whole_.available() ||
      window_pages - std::ssize(lease.window_pages) > windowed_.available())
    return false;
  while (std::ssize(lease.pages) < pages) lease.pages.push_back(whole_.take());
  while (std::ssize(lease.window_pages) < window_pages) lease.window_pages.push_back(windowed_.take());
  return true;
}

void PageAllocator::remember(Lease& lease, std::span<const int> computed) {
  for (int& page = lease.known_pages; page < std::ssize(computed) / page_tokens_; ++page) {
    lease.prefix = whole_.offer(key_of(lease.prefix, computed, page), {lease.pages[page], ++prefixes_}).prefix;
    if (window_ > 0) windowed_.offer({lease.prefix, {}}, {lease.window_pages[page], lease.prefix});
  }
}

void PageAllocator::slide(Lease& lease, int position) {
  while (window_ > 0 && lease.left_behind < first_visible_page(position))
    windowed_.drop(lease.window_pages[lease.left_behind++]);
}

void PageAllocator::release(Lease& lease) {
  // From the end, which is of no use without the pages before it.
  for (; !lease.pages.empty(); lease.pages.pop_back()) whole_.drop(lease.pages.back());
  for (; std::ssize(lease.window_pages) > lease.left_behind; lease.window_pages.pop_back())
    windowed_.drop(lease.window_pages.back());
  lease = {};
}

void PageAllocator::forget() {
  whole_.forget();
  windowed_.forget();
}

int PageAllocator::first_visible_page(int position) const { return std::max(position + 1 - window_, 0) / page_tokens_; }

PageStore::Key PageAllocator::key_of(std::uint64_t prefix, std::span<const int> tokens, int page) const {
  const std::span own = tokens.subspan(static_cast<std::size_t>(page) * page_tokens_, page_tokens_);
  return {prefix, {own.begin(), own.end()}};
}

/// The most of a prefix's pages after which the windowed layers still have all that the next token sees.
int PageAllocator::resumable_pages(std::span<const PageStore::Content> cached) const {
  int most = 0;
  int whole_from = 0;
  for (int end = 1; end <= std::ssize(cached); ++end) {
    if (window_ > 0 && windowed_.find({cached[end - 1].prefix, {}}) == nullptr) whole_from = end;
    if (whole_from <= first_visible_page(end * page_tokens_)) most = end;
  }
  return most;
}

}  // namespace megaloom::runtime
