#include "runtime/engine/pages.h"

#include <gtest/gtest.h>

namespace megaloom::runtime {
namespace {

using Tokens = std::vector<int>;

PageAllocator::Lease computed(PageAllocator& pages, const Tokens& tokens) {
  PageAllocator::Lease lease = pages.share(tokens);
  EXPECT_TRUE(pages.grow(lease, std::ssize(tokens)));
  pages.remember(lease, tokens);
  return lease;
}

TEST(Pages, AreSharedOnlyWhenFullAndAfterTheSameTokens) {
  PageAllocator pages(8, 2);
  const PageAllocator::Lease first = computed(pages, {1, 2, 3, 4, 5});
  EXPECT_EQ(pages.share(Tokens{1, 2, 3, 4, 5, 6}).pages, Tokens(first.pages.begin(), first.pages.end() - 1));
  EXPECT_EQ(pages.share(Tokens{1, 2, 3, 9}).pages.size(), 1);
  EXPECT_TRUE(pages.share(Tokens{3, 4}).pages.empty());
  EXPECT_EQ(pages.available(), 5);
}

TEST(Pages, AreFreeOnceTheirLastHolderHasLeft) {
  PageAllocator pages(3, 2);
  PageAllocator::Lease first = computed(pages, {1, 2, 3});
  PageAllocator::Lease second = computed(pages, {1, 2, 4});
  EXPECT_FALSE(pages.grow(second, 5));
  pages.release(first);
  EXPECT_EQ(pages.available(), 1);
  pages.release(second);
  EXPECT_EQ(pages.available(), 3);
}

TEST(Pages, KeepTheirContentsUntilNeededAndLoseTheOldestTailFirst) {
  PageAllocator pages(4, 2);
  for (const Tokens& tokens : {Tokens{1, 2, 3, 4}, Tokens{5, 6}, Tokens{7, 8, 9, 10}}) {
    PageAllocator::Lease lease = computed(pages, tokens);
    pages.release(lease);
  }
  EXPECT_EQ(pages.share(Tokens{1, 2, 3, 4}).pages.size(), 1);
  EXPECT_EQ(pages.share(Tokens{5, 6}).pages.size(), 1);
}

TEST(Pages, OfAWindowAreGivenBackAsItMovesOn) {
  PageAllocator pages(8, 2, 3, 3);
  PageAllocator::Lease lease;
  EXPECT_FALSE(pages.grow(lease, 16));
  for (int position = 0; position < 16; ++position) {
    ASSERT_TRUE(pages.grow(lease, 16, position + 1));
    EXPECT_LE(lease.left_behind, std::max(position - 2, 0) / 2);
    pages.slide(lease, position + 1);
  }
  EXPECT_EQ(lease.left_behind, 7);
}

TEST(Pages, AreSharedOnlyAsFarAsTheWindowBeforeTheirEndIsCached) {
  PageAllocator pages(16, 2, 3, 4);
  const Tokens tokens = {1, 2, 3, 4, 5, 6, 7, 8};
  PageAllocator::Lease first = computed(pages, tokens);
  const Tokens last_window(first.window_pages.begin() + 3, first.window_pages.end());
  pages.slide(first, 8);
  pages.release(first);
  const PageAllocator::Lease other = computed(pages, {9, 9, 9, 9});  // takes the two that were left first
  EXPECT_EQ(pages.share(std::span(tokens).first(4)).known_pages, 0);
  const PageAllocator::Lease again = pages.share(tokens);
  EXPECT_EQ(again.known_pages, 4);
  EXPECT_EQ(Tokens(again.window_pages.begin() + again.left_behind, again.window_pages.end()), last_window);
}

}  // namespace
}  // namespace megaloom::runtime
