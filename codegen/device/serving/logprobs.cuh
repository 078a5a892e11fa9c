#pragma once

#include "codegen/device/tiles/parts/scores.cuh"

namespace megaloom::device {

struct LogprobScratch {
  Candidate of_warp[kConsumerWarps];
  float masses[kConsumerWarps];
};

/// Writes the log-probabilities of token `chosen` and of the `top` likeliest. The row is read once: each thread keeps
/// its best token, and when that is taken, all look through that thread's columns for its next best.
template <int kWidth>
MEGALOOM_DEVICE void write_logprobs(Consumer& consumer, int operand, u32 chosen, int top, Logprobs& out) {
  auto& memory = scratch<LogprobScratch>();
  const auto* logits = reinterpret_cast<const u32*>(consumer.row(operand, consumer.token()));
  const auto logit = [=](u32 token) { return as_float(load_relaxed<1>(logits + token).word[0]); };
  const auto best_of_all = [&](Candidate candidate) {
    sync_consumers();
    return candidate.best_of_all(memory.of_warp);
  };

  Candidate own = Candidate::worst();
  float mass = 0;  // relative to its best
  Scores(consumer, operand).scan(0, kWidth, [&](float score, u32 index) {
    if (!(score > Candidate::worst().score)) return;
    const float ratio = power_of_two(-kLog2E * maximum(score - own.score, own.score - score));
    mass = score > own.score ? mass * ratio + 1 : mass + ratio;
    own.consider({score, index});
  });
  Candidate best = best_of_all(own);
  mass = lane_sum(mass * power_of_two(kLog2E * (own.score - best.score)));
  if (thread_index() % 32 == 0) memory.masses[thread_index() / 32] = mass;
  sync_consumers();
  float total = 0;
  for (const float part : memory.masses) total += part;
  const float normalizer = best.score + logarithm(total);
  if (thread_index() == 0) out.chosen = logit(chosen < kWidth ? chosen : 0) - normalizer;

  MEGALOOM_NO_UNROLL
  for (int rank = 0; rank < top; ++rank) {
    if (thread_index() == 0) {
      out.top_tokens[rank] = static_cast<int>(best.index);
      out.top[rank] = best.score - normalizer;
    }
    const int owner = best.index / 4 % kConsumers;
    Candidate next = Candidate::worst();
    MEGALOOM_NO_UNROLL
    for (u32 first = 4 * (thread_index() * kConsumers + owner); first < kWidth; first += 4 * kConsumers * kConsumers) {
      const Words<4> piece = load_relaxed<4>(logits + first);
      MEGALOOM_UNROLL
      for (u32 i = 0; i < 4; ++i) {
        const Candidate other = {as_float(piece.word[i]), first + i};
        if (other.index < kWidth && best.beats(other)) next.consider(other);
      }
    }
    next = best_of_all(next);
    if (thread_index() == owner) own = next;
    best = best_of_all(own);
  }
}

}  // namespace megaloom::device
