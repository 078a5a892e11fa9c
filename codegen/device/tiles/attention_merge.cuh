#pragma once

// A task joins the splits of some heads. Neighbouring lanes take a split each, so the warps never meet.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

template <class Config>
class AttentionMerge {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int splits = consumer.argument();
    const int lane = thread_index() % 32;
    const int head = consumer.at(1) * Config::kHeads + thread_index() / kHeadThreads;
    const int first_dim = thread_index() % kHeadThreads / kSplitLanes * 4;
    const char* parts = consumer.row(kParts, consumer.token()) + head * splits * kPartBytes;

    float largest = -1e30F;
    float total = 0;
    float sums[kRuns][4] = {};
    for (int first = 0; first < splits; first += kSplitLanes) {
      const int split = first + lane % kSplitLanes;
      // Piece 0 is the largest score and the sum of the weights; then two pieces for each run of four values.
      Words<2> pieces[1 + 2 * kRuns];
      consumer.receive(kParts, parts + split * kPartBytes, pieces, [=](int piece) {
        const int dim = piece == 0 ? kDim : first_dim + (piece - 1) / 2 * kRunStride + (piece - 1) % 2 * 2;
        return split < splits && (piece == 0 || dim < kDim) ? 4 * dim : -1;
      });
      const float own = split < splits ? as_float(pieces[0].word[0]) : largest;
      const float raised = maximum(largest, lane_max<kSplitLanes>(own));
      const float shrink = power_of_two(largest - raised);
      const float weight = power_of_two(own - raised);
      largest = raised;
      total = total * shrink + weight * as_float(pieces[0].word[1]);
      MEGALOOM_UNROLL
      for (int i = 0; i < 4 * kRuns; ++i) {
        sums[i / 4][i % 4] = sums[i / 4][i % 4] * shrink + weight * as_float(pieces[1 + i / 2].word[i % 2]);
      }
    }

    const float scale = reciprocal(lane_sum<kSplitLanes>(total));
    char* output = consumer.row(kOutput, consumer.token()) + 2 * head * kDim;
    MEGALOOM_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      MEGALOOM_UNROLL
      for (float& sum : sums[run]) sum = lane_sum<kSplitLanes>(sum) * scale;
      const int dim = first_dim + run * kRunStride;
      if (lane % kSplitLanes != 0 || dim >= kDim) continue;
      store_relaxed<2>(output + 2 * dim,
                       {pack_bf16(sums[run][0], sums[run][1]), pack_bf16(sums[run][2], sums[run][3])});
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kParts };

  static constexpr int kDim = Config::kHeadDim;
  static constexpr int kPartBytes = (kDim + 8) * 4;
  static constexpr int kSplitLanes = Config::kSplitLanes;
  static constexpr int kHeadThreads = kConsumers / Config::kHeads;
  static constexpr int kRunStride = kHeadThreads / kSplitLanes * 4;
  static constexpr int kRuns = ceil_div(kDim, kRunStride);
};

}  // namespace megaloom::device
