#include "core/ir/sampling.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace megaloom {
namespace {

/// The device's noise, so that both draw the same token from the same scores.
float gumbel(std::uint64_t seed, int position, std::uint32_t token) {
  const auto mix = [](std::uint64_t value) {
    value += 0x9E3779B97F4A7C15;
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
    value = (value ^ value >> 27) * 0x94D049BB133111EB;
    return value ^ value >> 31;
  };
  const std::uint64_t bits = mix(mix(seed) + (static_cast<std::uint64_t>(position) << 32 | token));
  return -std::log(-std::log((static_cast<float>(bits >> 41) + 0.5F) * 0x1p-23F));
}

/// Ties with the last one kept stay in.
float lowest_kept(std::span<const float> scores, const Sampling& sampling) {
  std::vector<float> kept(scores.begin(), scores.end());
  std::erase_if(kept, [](float score) { return std::isnan(score); });
  if (kept.empty()) return 0;
  std::ranges::sort(kept, std::greater());
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(kept)) {
    std::erase_if(kept, [last = kept[sampling.top_k - 1]](float score) { return score < last; });
  }
  const auto mass = [&](float score) { return std::exp(static_cast<double>(score - kept[0]) / sampling.temperature); };
  double needed = 0;
  for (const float score : kept) needed += sampling.top_p * mass(score);
  for (const float score : kept) {
    needed -= mass(score);
    if (needed <= 0 && sampling.top_p > 0 && sampling.top_p < 1) return score;
  }
  return kept.back();
}

}  // namespace

int draw_token(std::span<const float> scores, const Sampling& sampling, int position) {
  const bool greedy = sampling.temperature <= 0;
  const float lowest = greedy ? -INFINITY : lowest_kept(scores, sampling);
  int best = -1;
  float best_score = -INFINITY;
  for (int token = 0; token < std::ssize(scores); ++token) {
    if (scores[token] < lowest) continue;
    const float score = scores[token] + (greedy ? 0 : sampling.temperature * gumbel(sampling.seed, position, token));
    if (score > best_score) {
      best = token;
      best_score = score;
    }
  }
  return best;
}

}  // namespace megaloom
