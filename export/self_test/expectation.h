#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "manifest/pools.h"

namespace megaloom::self_test {

/// What the float32 reference makes of a few tokens, with the seeded weights.
struct Expectation {
  double tolerance = 0;  ///< of the relative error
  /// Rounding flips near ties between experts, so the test pins the reference's choices.
  std::vector<std::string> pin_inputs;
  std::vector<std::vector<int>> routes;  ///< of each row, router by router

  /// Float32. For a program, cases of 1 token and of `length`, each with `tokens` rows of all ports. For a language
  /// model, a case of `length` rows from each of `starts`: every `column_step`-th logit, and then what the row appends
  /// to each of `compared_pools`.
  std::string_view rows;
  int tokens = 0;
  int length = 1;
  std::vector<int> starts;
  int column_step = 1;
  std::vector<float> past_sizes;  ///< for each pool, a factor of `past_value`
};

/// Generated.
Expectation expect();

/// The first two and the last two that are paged. A wrong state shows in the logits of the rows that follow.
inline std::vector<std::size_t> compared_pools(std::span<const Pool> pools) {
  std::vector<std::size_t> paged;
  for (std::size_t pool = 0; pool < pools.size(); ++pool) {
    if (!pools[pool].is_recurrent()) paged.push_back(pool);
  }
  if (paged.size() > 4) paged.erase(paged.begin() + 2, paged.end() - 2);
  return paged;
}

inline int token_at(int position, int vocabulary) { return static_cast<int>(7919LL * (position + 1) % vocabulary); }

/// What the cache holds before a case's start. A state's rows count as positions. It is exact in E4M3.
inline float past_value(std::size_t pool, unsigned position, unsigned column) {
  const unsigned mixed = (position * 0x9E3779B1U ^ column * 0x85EBCA6BU ^ pool % 2 * 0xC2B2AE35U) * 0x27D4EB2FU;
  return static_cast<float>(static_cast<int>(mixed >> 27) - 16) / 8;
}

}  // namespace megaloom::self_test
