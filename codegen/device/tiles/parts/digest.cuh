#pragma once

// What every SM works out for a filtered draw, so that the one which makes it can pass over most of the row.

#include "codegen/device/tiles/parts/scores.cuh"

namespace megaloom::device {

/// Ordered like the scores, with one key for both zeros. Not for NaNs.
MEGALOOM_DEVICE u32 key_of(float score) { return score < 0 ? -as_bits(score) : as_bits(score) | 0x80000000; }
MEGALOOM_DEVICE float score_of(u32 key) { return as_float(key < 0x80000000 ? -key : key & 0x7FFFFFFF); }

/// A request's settings, as they bear on a row of `kWidth` scores.
template <int kWidth>
struct Draw : Sampling {
  [[nodiscard]] MEGALOOM_DEVICE bool has_top_k() const { return top_k > 0 && top_k < kWidth; }
  [[nodiscard]] MEGALOOM_DEVICE bool has_top_p() const { return top_p > 0 && top_p < 1; }
  /// So few that one SM perturbs them sooner than all SMs would the row. Their digests have only a top.
  [[nodiscard]] MEGALOOM_DEVICE bool keeps_few() const { return has_top_k() && top_k <= 128; }

  /// The noise depends on the seed, the position and the token alone: not on the batch, nor on the tiling.
  [[nodiscard]] MEGALOOM_DEVICE float perturb(float score, u32 token) const {
    const u64 bits = mix(mix(seed) + (static_cast<u64>(position) << 32 | token));
    const float uniform = (static_cast<float>(bits >> 41) + 0.5F) * 0x1p-23F;
    return score - temperature * logarithm(-logarithm(uniform));
  }
};

/// Probabilities, relative to that of a top score.
class Masses {
 public:
  MEGALOOM_DEVICE Masses(float top, float temperature) : top_(top), scale_(kLog2E * reciprocal(temperature)) {}

  /// The top's own is 1, even where it or the scale is infinite.
  [[nodiscard]] MEGALOOM_DEVICE float of(float score) const {
    return power_of_two(-maximum((top_ - score) * scale_, 0));
  }
  [[nodiscard]] MEGALOOM_DEVICE float above(float floor, const Piece& piece) const {
    float sum = 0;
    MEGALOOM_UNROLL
    for (const float score : piece.scores) sum += of(score) * (score > floor ? 1.0F : 0.0F);  // with no branch
    return sum;
  }

 private:
  float top_;
  float scale_;
};

/// Of one stretch. It holds no NaN, so it can be polled.
struct Digest {
  float top;
  float mass;       ///< relative to its top
  float perturbed;  ///< no token's perturbed score is higher
  float champion;   ///< the score of a token that reaches it, or minus infinity if none is known

  [[nodiscard]] MEGALOOM_DEVICE Words<4> words() const {
    return {as_bits(top), as_bits(mass), as_bits(perturbed), as_bits(champion)};
  }
  static MEGALOOM_DEVICE Digest of(const Words<4>& words) {
    return {as_float(words.word[0]), as_float(words.word[1]), as_float(words.word[2]), as_float(words.word[3])};
  }
};

/// Writes a digest of each stretch from `begin` up to `end`.
template <int kWidth>
MEGALOOM_DEVICE void write_digests(const Scores& scores, const Draw<kWidth>& draw, int begin, int end,
                                   Digest* digests) {
  const int count = ceil_div(end - begin, Stretch::kColumns);
  const auto stretch_at = [=](int number) { return Stretch(begin + number * Stretch::kColumns, end); };
  const auto top_of = [](const Piece& piece) {
    float top = no_score();
    MEGALOOM_UNROLL
    for (const float score : piece.scores) top = maximum(top, score);
    return score_of(warp_max(key_of(top)));
  };
  const bool is_first_lane = thread_index() % 32 == 0;
  const auto write = [=](int number, const Digest& digest) {
    if (is_first_lane && number < count) store_relaxed(digests + number, digest.words());
  };

  if (draw.keeps_few()) {
    return scores.scan_stretches<kWidth, true>(count, stretch_at, [&](int number, const Piece& piece) {
      write(number, {top_of(piece), 0, -no_score(), no_score()});
    });
  }
  scores.scan_stretches<kWidth, false>(count, stretch_at, [&](int number, const Piece& piece) {
    const float top = top_of(piece);
    float best = no_score();
    float champion = no_score();
    MEGALOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float perturbed = draw.perturb(piece.scores[i], piece.column + i);
      if (perturbed > best) champion = piece.scores[i];
      best = maximum(best, perturbed);
    }
    const float perturbed = score_of(warp_max(key_of(best)));
    write(number, {top, lane_sum(Masses(top, draw.temperature).above(no_score(), piece)), perturbed,
                   score_of(warp_max(key_of(best == perturbed ? champion : no_score())))});
  });
}

}  // namespace megaloom::device
