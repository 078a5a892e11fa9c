#pragma once

// Sampling is an argmax of scores plus Gumbel noise, and greedy decoding the same with none. A task finds the best of
// one block of a token's scores or, in the final stage, of the blocks' candidates. Top-k, top-p, min-p and
// log-probabilities need the whole row, so the final stage does their work.

#include "codegen/device/serving/admission.cuh"
#include "codegen/device/serving/logprobs.cuh"

namespace megaloom::device {

template <class Config>
class Sample {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const Sampling settings = *reinterpret_cast<const Sampling*>(consumer.row(kSettings, consumer.token()));
    const Serving* serving = consumer.launch().serving;
    const Request* request =
        serving != nullptr && settings.slot >= 0 ? &serving->state->requests[settings.slot] : nullptr;
    const bool has_history = request != nullptr && request->has_history != 0;
    const float min_p = request != nullptr ? request->min_p : 0;
    const Scores scores(consumer, kScores, has_history ? history_of(*serving, settings.slot) : nullptr,
                        has_history ? &request->penalties : nullptr);
    const bool is_filtered = settings.temperature > 0 && (settings.top_k > 0 || has_top_p(settings) || min_p > 0);

    Candidate best = Candidate::worst();
    if (Config::kFinal && !is_filtered) {
      MEGALOOM_NO_UNROLL
      for (int block = thread_index(); block < consumer.argument(); block += kConsumers) {
        const Words<2> found =
            consumer.receive<2>(kCandidates, consumer.row(kCandidates, consumer.token()) + block * kCandidateBytes);
        best.consider({as_float(found.word[0]), found.word[1]});
      }
    } else if (Config::kFinal) {
      best = Filter(scores, settings).draw(min_p);
    } else if (!is_filtered) {
      const int begin = consumer.at(1) * consumer.argument();
      const int end = least(begin + consumer.argument(), Config::kWidth);
      if (settings.temperature <= 0 && !has_history) {
        // A thread's indices only grow, so a tie keeps the first.
        Scores(consumer, kScores).scan<kGreedyPieces, kGreedyPieces>(begin, end, [&](float score, u32 index) {
          if (score > best.score) best = {score, index};
        });
      } else {
        scores.scan(begin, end, [&](float score, u32 index) {
          best.consider({settings.temperature > 0 ? perturb(settings, score, index) : score, index});
        });
      }
    }
    best = best.best_of_all(scratch<Scratch>().of_warp);
    char* output = consumer.row(kOutput, consumer.token());
    if constexpr (Config::kFinal) {
      // If no score is a number, the token is -1.
      const u32 token = best.score > Candidate::worst().score ? best.index : ~0U;
      if (thread_index() == 0) store_relaxed<1>(output, {token});
      if (request == nullptr || settings.logprobs < 0) return;
      write_logprobs<Config::kWidth>(consumer, kScores, settings.follower >= 0 ? settings.follower : token,
                                     request->top_logprobs, serving->channel->logprobs[settings.logprobs]);
    } else if (thread_index() == 0) {
      store_relaxed<2>(output + consumer.at(1) * kCandidateBytes, {as_bits(best.score), best.index});
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kScores, kSettings, kCandidates };
  static constexpr int kCandidateBytes = 32;
  static constexpr int kBins = 1024;
  static constexpr int kGreedyPieces = kWide ? 16 : 4;

  struct Scratch {
    Candidate of_warp[kConsumerWarps];
    u32 bins[kBins];
    u32 runs[kBins / 32];  ///< sums of 32 bins
  };

  static MEGALOOM_DEVICE bool has_top_p(const Sampling& settings) { return settings.top_p > 0 && settings.top_p < 1; }

  /// The noise depends on the seed, the position and the token alone: not on the batch, nor on the tiling.
  static MEGALOOM_DEVICE float perturb(const Sampling& settings, float score, u32 index) {
    const u64 bits = mix(mix(settings.seed) + (static_cast<u64>(settings.position) << 32 | index));
    const float uniform = (static_cast<float>(bits >> 41) + 0.5F) * 0x1p-23F;
    return score - settings.temperature * logarithm(-logarithm(uniform));
  }

  /// Top-k, then top-p, then min-p. Each is a cut in a token's depth below the best, the first two found ten bits at a
  /// time with a histogram. Weights are integers, so the order of the additions cannot change the result.
  class Filter {
   public:
    MEGALOOM_DEVICE Filter(const Scores& scores, const Sampling& settings) : scores_(scores), settings_(settings) {}

    MEGALOOM_DEVICE Candidate draw(float min_p) {
      Candidate best = Candidate::worst();
      scores_.scan(0, Config::kWidth, [&](float score, u32 index) { best.consider({score, index}); });
      top_ = best.best_of_all(scratch<Scratch>().of_warp).score;
      sync_consumers();
      MEGALOOM_NO_UNROLL
      for (int by_mass = 0; by_mass < 2; ++by_mass) {
        if (by_mass == 0 ? settings_.top_k > 0 : has_top_p(settings_)) cut(by_mass != 0);
      }
      if (const u32 deepest = depth_of(-logarithm(min_p)); deepest < cut_) cut_ = deepest;
      best = Candidate::worst();
      scores_.scan(0, Config::kWidth, [&](float score, u32 index) {
        if (depth(score) <= cut_) best.consider({perturb(settings_, score, index), index});
      });
      return best;
    }

   private:
    static constexpr float kDeepest = 32;  // in nats: no noise lifts a token from there
    static constexpr u32 kDepths = kBins * kBins * kBins;

    static MEGALOOM_DEVICE u32 depth_of(float nats) {
      return nats < kDeepest ? static_cast<u32>(nats * (kDepths / kDeepest)) : kDepths;
    }
    /// The best token's is 0 even where the temperature's reciprocal, or the score, is infinite.
    [[nodiscard]] MEGALOOM_DEVICE u32 depth(float score) const {
      return score == top_ ? 0 : depth_of((top_ - score) * reciprocal(settings_.temperature));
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
      scores_.scan(0, Config::kWidth, [&](float score, u32 /*index*/) {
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

    const Scores& scores_;
    const Sampling& settings_;
    float top_ = 0;
    u32 cut_ = kDepths - 1;
  };
};

}  // namespace megaloom::device
