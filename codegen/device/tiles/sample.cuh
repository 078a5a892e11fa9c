#pragma once

// Sampling is an argmax of scores plus Gumbel noise, and greedy decoding the same with none. A task finds the best of
// one block of a token's scores or, in the final stage, of the blocks' candidates. Top-k and top-p need the whole row,
// so for such a token the final stage does all the work.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

template <class Config>
class Sample {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const Sampling settings = *reinterpret_cast<const Sampling*>(consumer.row(kSettings, consumer.token()));
    Candidate best = worst();
    if (Config::kFinal && !is_filtered(settings)) {
      MEGALOOM_NO_UNROLL
      for (int block = thread_index(); block < consumer.argument(); block += kConsumers) {
        const Words<2> found =
            consumer.receive<2>(kCandidates, consumer.row(kCandidates, consumer.token()) + block * kCandidateBytes);
        best.consider({as_float(found.word[0]), found.word[1]});
      }
    } else if (Config::kFinal) {
      best = Filter(consumer, settings).draw();
    } else if (!is_filtered(settings)) {
      const int begin = consumer.at(1) * consumer.argument();
      const int end = least(begin + consumer.argument(), Config::kWidth);
      if (settings.temperature <= 0) {
        // A thread's indices only grow, so a tie keeps the first.
        scan<kGreedyPieces, kGreedyPieces>(consumer, begin, end, [&](float score, u32 index) {
          if (score > best.score) best = {score, index};
        });
      } else {
        scan(consumer, begin, end,
             [&](float score, u32 index) { best.consider({perturb(settings, score, index), index}); });
      }
    }
    best = best_of_all(best);
    if (thread_index() != 0) return;
    char* output = consumer.row(kOutput, consumer.token());
    if constexpr (Config::kFinal) {
      store_relaxed<1>(output, {best.score > worst().score ? best.index : ~0U});
    } else {
      store_relaxed<2>(output + consumer.at(1) * kCandidateBytes, {as_bits(best.score), best.index});
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kScores, kSettings, kCandidates };
  static constexpr int kCandidateBytes = 32;
  static constexpr int kBins = 1024;
  static constexpr int kGreedyPieces = kWide ? 16 : 4;

  /// A NaN never wins. If all scores are NaN, the result is -1.
  struct Candidate {
    float score;
    u32 index;

    MEGALOOM_DEVICE void consider(Candidate other) {
      if (other.score > score || (other.score == score && other.index < index)) *this = other;
    }
  };
  struct Scratch {
    Candidate of_warp[kConsumerWarps];
    u32 bins[kBins];
    u32 runs[kBins / 32];  ///< sums of 32 bins
  };

  static MEGALOOM_DEVICE Candidate worst() { return {as_float(0xFF800000), 0}; }
  static MEGALOOM_DEVICE bool is_filtered(const Sampling& settings) {
    return settings.temperature > 0 && (settings.top_k > 0 || settings.top_p < 1);
  }

  /// The noise depends on the seed, the position and the token alone: not on the batch, nor on the tiling.
  static MEGALOOM_DEVICE float perturb(const Sampling& settings, float score, u32 index) {
    const u64 bits = mix(mix(settings.seed) + (static_cast<u64>(settings.position) << 32 | index));
    const float uniform = (static_cast<float>(bits >> 41) + 0.5F) * 0x1p-23F;
    return score - settings.temperature * logarithm(-logarithm(uniform));
  }

  /// Reads scores `kPieces` vectors at a time, and unrolls the visits of `kUnrolled`. The noise is a hundred
  /// instructions, so its copies would be a quarter of a kernel and of its compile time.
  template <int kPieces = 4, int kUnrolled = 1, class Visit>
  static MEGALOOM_DEVICE void scan(Consumer& consumer, int begin, int end, Visit visit) {
    MEGALOOM_NO_UNROLL
    for (int first = begin + 4 * thread_index(); first < end; first += 4 * kConsumers * kPieces) {
      const auto column_of = [=](int piece) { return first + 4 * kConsumers * piece; };
      Words<4> pieces[kPieces];
      consumer.receive(
          kScores, consumer.row(kScores, consumer.token()), pieces,
          [=](int piece) { return column_of(piece) < end ? 4 * column_of(piece) : -1; }, true);
      MEGALOOM_NO_UNROLL
      for (int done = 0; done < kPieces; done += kUnrolled) {
        MEGALOOM_UNROLL
        for (int i = 0; i < 4 * kUnrolled; ++i) {
          const int column = column_of(done + i / 4) + i % 4;
          if (column < end) visit(as_float(pieces[i / 4].word[i % 4]), static_cast<u32>(column));
        }
        MEGALOOM_UNROLL
        for (int i = kUnrolled; i < kPieces; ++i) pieces[i - kUnrolled] = pieces[i];  // registers take no index
      }
    }
  }

  static MEGALOOM_DEVICE Candidate best_of_all(Candidate best) {
    MEGALOOM_UNROLL
    for (int lanes = 1; lanes < 32; lanes *= 2) {
      best.consider({as_float(shuffle_xor(as_bits(best.score), lanes)), shuffle_xor(best.index, lanes)});
    }
    if (thread_index() % 32 == 0) scratch<Scratch>().of_warp[thread_index() / 32] = best;
    sync_consumers();
    for (const Candidate& other : scratch<Scratch>().of_warp) best.consider(other);
    return best;
  }

  /// Top-k, then top-p. Each is a cut in a token's depth below the best, found ten bits at a time with a histogram.
  /// Weights are integers, so the order of the additions cannot change the result.
  class Filter {
   public:
    MEGALOOM_DEVICE Filter(Consumer& consumer, const Sampling& settings) : consumer_(consumer), settings_(settings) {}

    MEGALOOM_DEVICE Candidate draw() {
      Candidate best = worst();
      scan(consumer_, 0, Config::kWidth, [&](float score, u32 index) { best.consider({score, index}); });
      top_ = best_of_all(best).score;
      MEGALOOM_NO_UNROLL
      for (int by_mass = 0; by_mass < 2; ++by_mass) {
        if (by_mass == 0 ? settings_.top_k > 0 : settings_.top_p < 1) cut(by_mass != 0);
      }
      best = worst();
      scan(consumer_, 0, Config::kWidth, [&](float score, u32 index) {
        if (depth(score) <= cut_) best.consider({perturb(settings_, score, index), index});
      });
      return best;
    }

   private:
    static constexpr float kDeepest = 32;  // in nats: no noise lifts a token from there
    static constexpr u32 kDepths = kBins * kBins * kBins;

    [[nodiscard]] MEGALOOM_DEVICE u32 depth(float score) const {
      const float nats = (top_ - score) * reciprocal(settings_.temperature);
      return nats < kDeepest ? static_cast<u32>(nats * (kDepths / kDeepest)) : kDepths;
    }

    /// Lowers the cut to the least depth that keeps enough tokens, or enough of the mass that is left.
    MEGALOOM_DEVICE void cut(bool by_mass) {
      auto& memory = scratch<Scratch>();
      float unit = 0x1p31F / Config::kWidth;  // the best token's mass; refined once the total is roughly known
      u32 needed = settings_.top_k;
      u32 found = 0;
      MEGALOOM_NO_UNROLL
      for (int pass = by_mass ? -1 : 0; pass < 3; ++pass) {
        const int shift = 20 - 10 * greatest(pass, 0);
        const u32 total = tally(shift, found, by_mass ? unit : 0);
        if (pass < 0) {
          // Rounding down lost less than one from each token, so this cannot overflow.
          unit *= 0x1p31F / (static_cast<float>(total) + Config::kWidth);
          continue;
        }
        if (pass == 0 && by_mass) needed = static_cast<u32>(maximum(settings_.top_p * static_cast<float>(total), 1));
        if (needed > total) return;
        int bin = 0;
        for (; memory.runs[bin / 32] < needed; bin += 32) needed -= memory.runs[bin / 32];
        for (; memory.bins[bin] < needed; ++bin) needed -= memory.bins[bin];
        found |= static_cast<u32>(bin) << shift;
      }
      cut_ = found;
    }

    /// Bins the tokens that are still in and whose depth starts with `found`. With no unit, each counts as one.
    MEGALOOM_DEVICE u32 tally(int shift, u32 found, float unit) {
      auto& memory = scratch<Scratch>();
      sync_consumers();
      for (int bin = thread_index(); bin < kBins; bin += kConsumers) memory.bins[bin] = 0;
      sync_consumers();
      scan(consumer_, 0, Config::kWidth, [&](float score, u32 /*index*/) {
        const u32 own = depth(score);
        if (own > cut_ || (own ^ found) >> shift >= kBins) return;
        const float mass = unit * power_of_two(static_cast<float>(own) * (-kLog2E * kDeepest / kDepths));
        fetch_add(&memory.bins[(own >> shift) % kBins], unit == 0 ? 1 : static_cast<u32>(mass));
      });
      sync_consumers();
      if (const int run = thread_index(); run < kBins / 32) {
        u32 sum = 0;
        MEGALOOM_UNROLL_BY_4
        for (int i = 0; i < 32; ++i) sum += memory.bins[32 * run + (run + i) % 32];
        memory.runs[run] = sum;
      }
      sync_consumers();
      u32 total = 0;
      for (const u32 sum : memory.runs) total += sum;
      return total;
    }

    Consumer& consumer_;
    const Sampling& settings_;
    float top_ = 0;
    u32 cut_ = kDepths - 1;
  };
};

}  // namespace megaloom::device
