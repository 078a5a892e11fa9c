#pragma once

// How many drafts a sequence should get, and the drafter that needs no model.

#include "codegen/device/runtime/math.cuh"
#include "manifest/serving_abi.h"

namespace megaloom::device {

/// A draft counts only if all before it do, so the n-th is worth acceptance^n of a step.
struct DraftPolicy {
  static MEGALOOM_DEVICE Draft of_new_request() { return {.acceptance = kFirstAcceptance, .savings = kFirstSavings}; }

  /// Of a step's drafts, the first `accepted` were right and the next was wrong. Nothing is known of the others.
  static MEGALOOM_DEVICE void learn(Draft& draft, int drafts, int accepted) {
    MEGALOOM_NO_UNROLL
    for (int i = 0; i < least(accepted + 1, drafts); ++i)
      draft.acceptance += kLearningRate * ((i < accepted ? 1 : 0) - draft.acceptance);
    draft.savings += static_cast<float>(accepted) + kAllowance;
    if (drafts == 0 && draft.acceptance < kFirstAcceptance && draft.savings > 0) draft.acceptance += kRecovery;
  }

  /// A smaller model that sits out a step must read its token before the next try, in steps of up to `most_rows`.
  static MEGALOOM_DEVICE void sit_out(Draft& draft, const Speculation& speculation, int sequences, int most_rows) {
    if (speculation.drafter != kSmallerModel) return;
    draft.savings -= speculation.cost * static_cast<float>(sequences) *
                     reciprocal(static_cast<float>(least(most_rows, kRowsOfOneRead)));
  }

  /// Those that are worth more than they cost. Every sequence of the batch waits for each row.
  static MEGALOOM_DEVICE int worthwhile(float acceptance, const Speculation& speculation, int sequences) {
    const float cost = speculation.cost + kLeastGain + kRowCost * static_cast<float>(sequences);
    int drafts = 0;
    MEGALOOM_NO_UNROLL
    for (float worth = acceptance; drafts < speculation.most_drafts && worth > cost; worth *= acceptance) ++drafts;
    return drafts;
  }

 private:
  static constexpr float kFirstAcceptance = 0.9F;
  static constexpr float kLearningRate = 0.2F;
  /// It brings an idle drafter back for a try. Failed drafts then cost kRecovery / kLearningRate of the time.
  static constexpr float kRecovery = 0.001F;
  /// Catching up may take this share of the time, beside the steps that the drafter has saved.
  static constexpr float kAllowance = 0.005F;
  static constexpr float kFirstSavings = 0.25F;
  static constexpr int kRowsOfOneRead = 128;  // whose arithmetic takes about as long as reading the weights
  static constexpr float kLeastGain = 0.08F;
  static constexpr float kRowCost = 0.012F;
};

/// By one warp. Finds the longest earlier run of tokens that equals the sequence's end, or the latest of several, and
/// appends what followed it. A short match is weak evidence, so it gives no more drafts than it is long. Returns their
/// count.
MEGALOOM_DEVICE int look_up_drafts(int* tokens, int length, int wanted) {
  constexpr int kShortest = 2;
  constexpr int kLongest = 8;
  constexpr u32 kEnds = 1U << 24;
  const u32 last = tokens[length - 1];
  u32 best = 0;
  MEGALOOM_UNROLL_BY_4
  for (int first = thread_index() % 32 * 4; first < length - 1; first += 32 * 4) {
    const Words<4> piece = *reinterpret_cast<const Words<4>*>(tokens + first);
    MEGALOOM_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int end = first + i;
      if (piece.word[i] != last || end >= length - 1) continue;
      int matched = 1;
      while (matched < least(kLongest, end + 1) && tokens[end - matched] == tokens[length - 1 - matched]) ++matched;
      if (const u32 found = matched * kEnds + end; found > best) best = found;
    }
  }
  best = warp_max(best);
  const int matched = static_cast<int>(best / kEnds);
  const int count = matched < kShortest ? 0 : least(matched, wanted);
  // One after the other: a run that repeats soon is continued with its own drafts.
  MEGALOOM_NO_UNROLL
  for (int i = 0; thread_index() % 32 == 0 && i < count; ++i) tokens[length + i] = tokens[best % kEnds + 1 + i];
  return count;
}

}  // namespace megaloom::device
