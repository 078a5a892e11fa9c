#pragma once

#include <cstdint>
#include <span>

namespace megaloom {

/// How a token is drawn. Temperature comes first, then top-k, then top-p.
struct Sampling {
  float temperature = 0;  ///< 0 takes the best token
  int top_k = 0;          ///< 0 for all
  float top_p = 1;
  std::uint64_t seed = 0;
};

/// The reference's draw, which depends on the seed and the position alone. -1 if no score is a number.
int draw_token(std::span<const float> scores, const Sampling& sampling, int position);

}  // namespace megaloom
