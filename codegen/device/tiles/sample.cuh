#pragma once

// Sampling is an argmax of scores plus Gumbel noise, and greedy decoding the same with none. A task finds the best of
// one block of a token's scores or, in the final stage, of the blocks' candidates. Top-k, top-p and min-p need the
// whole row, so for them a block gives digests in place of a candidate. Log-probabilities are the final stage's work.

#include "codegen/device/serving/admission.cuh"
#include "codegen/device/serving/logprobs.cuh"
#include "codegen/device/tiles/parts/filter.cuh"

namespace megaloom::device {

template <class Config>
class Sample {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const Draw<Config::kWidth> settings = {
        *reinterpret_cast<const Sampling*>(consumer.row(kSettings, consumer.token()))};
    if (kWide && is_unwanted(consumer.launch(), settings)) return;
    const Serving* serving = consumer.launch().serving;
    const Request* request =
        serving != nullptr && settings.slot >= 0 ? &serving->state->requests[settings.slot] : nullptr;
    const bool has_history = request != nullptr && request->has_history != 0;
    const float min_p = request != nullptr ? request->min_p : 0;
    const int earlier_drafts = kChecksDrafts && has_history
                                   ? greatest(settings.position + 1 - serving->state->slots[settings.slot].length, 0)
                                   : 0;
    const Scores scores(consumer, kScores, has_history ? history_of(*serving, settings.slot) : nullptr,
                        has_history ? &request->penalties : nullptr, earlier_drafts);
    const bool is_filtered = settings.temperature > 0 && (settings.has_top_k() || settings.has_top_p() || min_p > 0);
    char* const output = consumer.row(kOutput, consumer.token());
    if constexpr (Config::kFinal) {
      u32 token = 0;  // -1 if no score is a number
      if (is_filtered) [[unlikely]] {
        Filter<Config::kWidth, Config::kThreadDigests> filter(scores, settings);
        filter.receive(consumer, kDigests, consumer.argument(1), digests_per_block(consumer.argument(1)));
        token = filter.draw(min_p);
      } else {
        const Candidate best = best_candidate(consumer).best_of_all(scratch<Scratch>().of_warp);
        token = best.score > no_score() ? best.index : ~0U;
      }
      if (thread_index() == 0) store_relaxed<1>(output, {token});
      if (request == nullptr || settings.logprobs < 0) return;
      write_logprobs<Config::kWidth>(consumer, kScores, settings.follower >= 0 ? settings.follower : token,
                                     request->top_logprobs, serving->channel->logprobs[settings.logprobs]);
    } else {
      const int begin = consumer.at(1) * consumer.argument();
      const int end = least(begin + consumer.argument(), Config::kWidth);
      if (is_filtered) [[unlikely]] {
        auto* const digests = reinterpret_cast<Digest*>(consumer.row(kDigests, consumer.token()));
        return write_digests(scores, settings, begin, end,
                             digests + consumer.at(1) * digests_per_block(consumer.argument()));
      }
      Candidate best = Candidate::worst();
      if (settings.temperature <= 0 && !has_history) {
        // A thread's indices only grow, so a tie keeps the first.
        Scores(consumer, kScores).scan<kGreedyPieces, kGreedyPieces>(begin, end, [&](float score, u32 index) {
          if (score > best.score) best = {score, index};
        });
      } else {
        scores.scan(begin, end, [&](float score, u32 index) {
          best.consider({settings.temperature > 0 ? settings.perturb(score, index) : score, index});
        });
      }
      best = best.best_of_all(scratch<Scratch>().of_warp);
      if (thread_index() == 0)
        store_relaxed<2>(output + consumer.at(1) * kCandidateBytes, {as_bits(best.score), best.index});
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kScores, kSettings, kCandidates, kDigests };
  static constexpr int kCandidateBytes = 32;
  static constexpr int kGreedyPieces = kWide ? 16 : 4;

  struct Scratch {
    Candidate of_warp[kConsumerWarps];
  };

  /// Among this thread's share of the blocks.
  static MEGALOOM_DEVICE Candidate best_candidate(Consumer& consumer) {
    Candidate best = Candidate::worst();
    MEGALOOM_NO_UNROLL
    for (int block = thread_index(); block < consumer.argument(); block += kConsumers) {
      const Words<2> found =
          consumer.receive<2>(kCandidates, consumer.row(kCandidates, consumer.token()) + block * kCandidateBytes);
      best.consider({as_float(found.word[0]), found.word[1]});
    }
    return best;
  }

  /// Rows of a tensor are padded to 32 bytes.
  static MEGALOOM_DEVICE int digests_per_block(int block) { return round_up(ceil_div(block, Stretch::kColumns), 2); }
};

}  // namespace megaloom::device
