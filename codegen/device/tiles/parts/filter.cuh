#pragma once

// A draw under top-k, then top-p, then min-p. Each keeps the scores above a floor, and the digests tell which few
// stretches have any.
//
// Top-p's floor is never computed. The best perturbed token is in if those above it hold less than the share. If it is
// out, so are all below it, and its score is the floor of the next try. That takes 1 - ln(top-p) tries on average.

#include "codegen/device/tiles/parts/digest.cuh"

namespace megaloom::device {

/// Each thread holds `kOwn` digests. All threads take the same branches, and get the same results.
template <int kWidth, int kOwn>
class Filter {
 public:
  MEGALOOM_DEVICE Filter(const Scores& scores, const Draw<kWidth>& draw) : scores_(scores), draw_(draw) {}

  /// Each block of columns has room for `per_block` digests, and fills as many as it has stretches.
  MEGALOOM_DEVICE void receive(Consumer& consumer, int operand, int block, int per_block) {
    char* const row = consumer.row(operand, consumer.token());
    int offsets[kOwn];
    MEGALOOM_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      const int slot = i * kConsumers + thread_index();
      const int begin = slot / per_block * block;
      const int first = begin + slot % per_block * Stretch::kColumns;
      const int end = least(begin + block, kWidth);
      stretches_[i] = Stretch(first, end);
      offsets[i] = first < end ? slot * static_cast<int>(sizeof(Digest)) : -1;
    }
    Words<4> words[kOwn];
    consumer.receive(operand, row, words, [&](int i) { return offsets[i]; });
    float top = no_score();
    MEGALOOM_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      digests_[i] = Digest::of(words[i]);
      if (offsets[i] < 0) digests_[i].top = digests_[i].champion = no_score();
      top = maximum(top, digests_[i].top);
      // Their reader poisons them, so that a step without filters has none to sweep.
      if (offsets[i] >= 0 && consumer.is_polled(operand))
        store_relaxed<4>(row + offsets[i], {kPoison, kPoison, kPoison, kPoison});
    }
    top_ = highest(top);
  }

  /// The token, or -1 if no score is a number.
  MEGALOOM_DEVICE u32 draw(float min_p) {
    if (top_ == no_score()) return ~0U;
    floor_ = just_below(top_ - kDeepest * draw_.temperature);
    if (draw_.has_top_k()) {
      // K stretches hold at least k tokens, so only those need to be read.
      MEGALOOM_NO_UNROLL
      for (int of_tokens = 0; of_tokens < 2; ++of_tokens) keep_top_k(of_tokens != 0);
    } else {
      estimate_total();
    }
    float floor = min_p > 0 ? maximum(floor_, just_below(top_ + draw_.temperature * logarithm(min_p))) : floor_;
    for (;;) {
      const Drawn drawn = best_above(floor);
      if (!draw_.has_top_p() || drawn.score == top_ || drawn.token == ~0U || is_in_top_p(drawn.score))
        return drawn.token;
      floor = drawn.score;
    }
  }

 private:
  static constexpr float kDeepest = 32;  // in nats: no noise lifts a token from there
  static constexpr int kBins = kConsumers;
  /// The best token's mass. Masses are added as integers, so the order of the list cannot change a sum.
  static constexpr float kUnit = 0x1p62F / kWidth;

  struct Scratch {
    u32 bins[kBins];
    u64 of_warp[kConsumerWarps];
    u32 listed;
    Stretch list[kOwn * kConsumers];
  };
  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }

  struct Drawn {
    u32 token;
    float score;
  };

  static MEGALOOM_DEVICE float just_below(float score) {
    return score > no_score() ? score_of(key_of(score) - 1) : no_score();
  }

  /// Gives every thread the value of each warp.
  static MEGALOOM_DEVICE const Scratch& exchange(u64 of_warp) {
    sync_consumers();
    if (thread_index() % 32 == 0) memory().of_warp[thread_index() / 32] = of_warp;
    sync_consumers();
    return memory();
  }
  static MEGALOOM_DEVICE u64 highest_of_warps(u64 of_warp) {
    for (const u64 other : exchange(of_warp).of_warp) of_warp = other > of_warp ? other : of_warp;
    return of_warp;
  }
  static MEGALOOM_DEVICE float highest(float score) {
    return score_of(static_cast<u32>(highest_of_warps(warp_max(key_of(score)))));
  }
  static MEGALOOM_DEVICE float sum_of(u64 mass) {
    MEGALOOM_UNROLL
    for (int lanes = 1; lanes < 32; lanes *= 2)
      mass += static_cast<u64>(shuffle_xor(mass >> 32, lanes)) << 32 | shuffle_xor(mass, lanes);
    u64 sum = 0;
    for (const u64 other : exchange(mass).of_warp) sum += other;
    return static_cast<float>(sum);
  }

  /// Lists, in no fixed order, the stretches that have a score above `floor` and may reach a perturbed one. Where
  /// top-k keeps few, its list is short enough for all that follows.
  MEGALOOM_DEVICE void list(float floor, float perturbed = no_score()) const {
    const auto is_wanted = [=](const Digest& digest) { return digest.top > floor && digest.perturbed >= perturbed; };
    u32 count = 0;
    MEGALOOM_UNROLL
    for (const Digest& digest : digests_) count += is_wanted(digest) ? 1 : 0;
    sync_consumers();
    if (thread_index() == 0) memory().listed = 0;
    sync_consumers();
    Stretch* next = memory().list + fetch_add(&memory().listed, count);
    MEGALOOM_UNROLL
    for (int i = 0; i < kOwn; ++i) {
      if (is_wanted(digests_[i])) *next++ = stretches_[i];
    }
    sync_consumers();
  }
  template <bool kUnrolled, class Visit>
  MEGALOOM_DEVICE void scan_list(Visit visit) const {
    scores_.scan_stretches<kWidth, kUnrolled>(
        static_cast<int>(memory().listed), [](int number) { return memory().list[number]; },
        [&](int /*number*/, const Piece& piece) { visit(piece); });
  }

  /// Raises the floor to keep the best k tokens, or the best k stretches, and any that tie with the last. Each
  /// histogram narrows the keys that the last may have, until one of its bins is kept whole.
  MEGALOOM_DEVICE void keep_top_k(bool of_tokens) {
    if (of_tokens) list(floor_);
    u32 high = key_of(top_);
    u32 span = high - key_of(floor_) - 1;
    for (u32 needed = draw_.top_k;;) {
      const u32 coarse = span / kBins;
      // A float's exponent counts its bits.
      const u32 shift = (as_bits(static_cast<float>(2 * coarse + 1)) >> 23) - 127;
      const auto tally = [=](float score) {
        const u32 depth = high - key_of(maximum(score, no_score()));
        if (depth <= span) fetch_add(&memory().bins[depth >> shift], 1);
      };
      sync_consumers();
      memory().bins[thread_index()] = 0;
      sync_consumers();
      if (of_tokens) {
        scan_list<false>([&](const Piece& piece) {
          MEGALOOM_UNROLL
          for (const float score : piece.scores) tally(score);
        });
      } else {
        MEGALOOM_UNROLL
        for (const Digest& digest : digests_) tally(digest.top);
      }
      sync_consumers();
      const u32 bin = find_bin(needed);
      const u32 count = memory().bins[bin];
      if (count < needed) return;  // there are fewer than k
      high -= bin << shift;
      span -= bin << shift;
      if (span >> shift != 0) span = (1U << shift) - 1;
      if (count == needed || span == 0) break;
    }
    floor_ = score_of(high - span - 1);
  }

  /// The first bin by which there are `needed`, or else the last. Takes those of earlier bins from `needed`.
  static MEGALOOM_DEVICE u32 find_bin(u32& needed) {
    constexpr int kLaneBins = kBins / 32;
    const int lane = thread_index() % 32;
    const u32* const bins = memory().bins + lane * kLaneBins;
    u32 sum = 0;
    MEGALOOM_UNROLL
    for (int i = 0; i < kLaneBins; ++i) sum += bins[i];
    u32 before = lane_prefix(sum, lane);
    u32 bin = 0;
    u32 taken = 0;
    MEGALOOM_UNROLL
    for (int i = 0; i < kLaneBins; before += bins[i++]) {
      if (before >= needed) continue;
      bin = lane * kLaneBins + i;
      taken = before;
    }
    needed -= warp_max(taken);
    return warp_max(bin);
  }

  /// The token with the best perturbed score, or -1.
  [[nodiscard]] MEGALOOM_DEVICE Drawn best_above(float floor) const {
    if (!draw_.keeps_few()) {
      float reached = no_score();
      MEGALOOM_UNROLL
      for (const Digest& digest : digests_) {
        if (digest.champion > floor) reached = maximum(reached, digest.perturbed);
      }
      list(floor, highest(reached));
    }
    Candidate own = Candidate::worst();
    float own_score = no_score();
    scan_list<false>([&](Piece piece) {
      MEGALOOM_NO_UNROLL
      for (u32 token = piece.column; token < piece.column + 4U; ++token, rotate(piece.scores)) {
        if (!(piece.scores[0] > floor)) continue;
        own.consider({draw_.perturb(piece.scores[0], token), token});
        if (own.index == token) own_score = piece.scores[0];
      }
    });
    const u32 key = warp_max(key_of(own.score));
    const u64 best =
        highest_of_warps(static_cast<u64>(key) << 32 | warp_max(key_of(own.score) == key ? ~own.index : 0));
    if (best >> 32 == key_of(no_score())) return {~0U, no_score()};
    const u32 token = ~static_cast<u32>(best);
    return {token, highest(own.index == token ? own_score : no_score())};
  }

  MEGALOOM_DEVICE void estimate_total() {
    const Masses masses(top_, draw_.temperature);
    float mass = 0;
    MEGALOOM_UNROLL
    for (const Digest& digest : digests_) mass += digest.mass * masses.of(digest.top);
    total_ = sum_of(static_cast<u64>(mass * kUnit));
    doubt_ = 1e-4F * total_;
  }

  /// The digests' total is rounded in a way that depends on the tiling, so it decides no close call.
  MEGALOOM_DEVICE bool is_in_top_p(float score) {
    float above = 0;
    MEGALOOM_NO_UNROLL
    for (int of_all = 0; of_all < 2; ++of_all) {
      const float mass = mass_above(of_all != 0 ? floor_ : score);
      if (of_all != 0) {
        total_ = mass;
        doubt_ = 0;
      } else {
        above = mass;
      }
      if (above < draw_.top_p * (total_ - doubt_)) return true;
      if (above >= draw_.top_p * (total_ + doubt_)) break;
    }
    return false;
  }

  [[nodiscard]] MEGALOOM_DEVICE float mass_above(float floor) const {
    if (!draw_.keeps_few()) list(floor);
    const Masses masses(top_, draw_.temperature);
    u64 mass = 0;
    scan_list<true>([&](const Piece& piece) { mass += static_cast<u64>(masses.above(floor, piece) * kUnit); });
    return sum_of(mass);
  }

  const Scores& scores_;
  const Draw<kWidth>& draw_;
  Digest digests_[kOwn] = {};
  Stretch stretches_[kOwn];
  float top_ = 0;
  float floor_ = 0;            ///< of top-k
  float total_ = 0;            ///< the mass above that floor,
  float doubt_ = -no_score();  ///< give or take this
};

}  // namespace megaloom::device
