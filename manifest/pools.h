#pragma once

// What a model remembers of each sequence from one step to the next, and how much memory that takes.

#include <algorithm>
#include <cstdint>
#include <span>

namespace megaloom {

/// From an empty recurrent state, a head gives its value times the product of its query and key, and then normalizes
/// that. A product near zero magnifies their rounding, so checks allow so many times their usual error.
inline constexpr double kEmptyStateAllowance = 3;

/// One layer's memory of one kind. A paged pool has `width` values for each head of each position. A recurrent one has
/// `rows` x `width` for each head of each sequence, however long, and every step overwrites them.
struct Pool {
  /// Values follow their keys, and have the same strides.
  enum class Kind : int { kKeys, kValues, kLatents, kRecurrent };  // NOLINT(performance-enum-size)

  int tensor = -1;
  int layer = 0;
  Kind kind = Kind::kKeys;
  int heads = 0;
  int rows = 0;
  int width = 0;
  int value_bytes = 2;  ///< 1 for E4M3, 2 for bfloat16 and 4 for float32
  int window = 0;       ///< the latest positions, which are all that the layer reads; 0 for all

  [[nodiscard]] bool is_recurrent() const { return kind == Kind::kRecurrent; }
  /// Whether ranks divide the heads. Otherwise each has all of them.
  [[nodiscard]] bool is_split() const { return kind != Kind::kLatents; }
  /// Of a head, in one page. A recurrent pool's page is one sequence's state.
  [[nodiscard]] int page_rows(int page_tokens) const { return is_recurrent() ? rows : page_tokens; }
  [[nodiscard]] std::int64_t page_bytes(int page_tokens) const {
    return std::int64_t{heads} * page_rows(page_tokens) * width * value_bytes;
  }
};

inline bool has_recurrent_state(std::span<const Pool> pools) { return std::ranges::any_of(pools, &Pool::is_recurrent); }

/// Positions that a sequence has pages for beyond its tokens: the steps that it can take while the host is not polling.
inline constexpr int kLookahead = 32;
/// How far past what is computed a prompt has pages in the windowed pools: for the step under way, and the next.
constexpr int window_lead(int step_tokens) { return 2 * step_tokens + kLookahead; }

struct CacheSize {
  int sequences = 1;
  int context = 1;                 ///< positions of the longest sequence
  std::int64_t tokens = 0;         ///< in all; 0 for enough that every sequence can be the longest
  std::int64_t window_tokens = 0;  ///< the most in the windowed pools, if that is not `tokens`
  int state_copies = 1;            ///< with 2, a step can leave the state that it read as it was
};

/// How many pages each pool has. The windowed ones have a page table of their own, and fewer pages.
struct CacheLayout {
  CacheLayout(std::span<const Pool> pools, int tokens_of_a_page, int step_tokens, const CacheSize& size)
      : page_tokens(tokens_of_a_page),
        table_stride(static_cast<int>(pages_for(size.context))),
        pages(size.tokens > 0 ? pages_for(size.tokens) : std::int64_t{size.sequences} * table_stride),
        states(std::int64_t{size.sequences} * size.state_copies) {
    for (const Pool& pool : pools) window = std::max(window, pool.window);
    if (window > 0) {
      window_span =
          std::min<std::int64_t>(pages_for(std::int64_t{window} + window_lead(step_tokens)) + 1, table_stride);
      // Pages beyond what the running sequences can fill are for the prefix cache, and the windows get their share.
      const std::int64_t sequences = std::max<std::int64_t>(size.sequences, (pages - 1) / table_stride + 1);
      window_pages = std::min(sequences * window_span, size.window_tokens > 0 ? pages_for(size.window_tokens) : pages);
    }
    for (const Pool& pool : pools) bytes += bytes_of(pool);
  }

  [[nodiscard]] std::int64_t pages_for(std::int64_t positions) const {
    return (positions + page_tokens - 1) / page_tokens;
  }
  [[nodiscard]] std::int64_t pages_of(const Pool& pool) const {
    return pool.is_recurrent() ? states : (pool.window > 0 ? window_pages : pages);
  }
  [[nodiscard]] std::int64_t bytes_of(const Pool& pool) const { return pages_of(pool) * pool.page_bytes(page_tokens); }

  int page_tokens;
  int table_stride;  ///< the pages of the longest sequence
  std::int64_t pages;
  std::int64_t states;
  int window = 0;                ///< the widest
  std::int64_t window_span = 0;  ///< the most pages of the windowed pools that a sequence holds at once
  std::int64_t window_pages = 0;
  std::int64_t bytes = 0;
};

}  // namespace megaloom
