#pragma once

// Joins the splits of attention. A split's part of a head is float32: its weighted values, then its largest score and
// the sum of its weights.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

/// A thread takes four values of a head. Where that leaves threads over, neighbouring lanes share out the splits.
template <int kDim, int kUsualHeads>
class Merge {
 public:
  static constexpr int kPartBytes = (kDim + 8) * 4;

  /// `parts_of(head)` is the first of that head's parts in `operand`, and `output_of(head)` where its result goes.
  template <class PartsOf, class OutputOf>
  static MEGALOOM_DEVICE void run(Consumer& consumer, int operand, int heads, int splits, PartsOf parts_of,
                                  OutputOf output_of) {
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < heads * kDim / 4; first += kConsumers / kLanes) {
      const int item = first + thread_index() / kLanes;
      const int head = least(item / (kDim / 4), heads - 1);
      const int dim = item % (kDim / 4) * 4;
      const bool is_active = item < heads * kDim / 4;
      Merge merge;
      MEGALOOM_NO_UNROLL
      for (int split = 0; split < splits; split += kLanes * kAtOnce)
        merge.add(consumer, operand, parts_of(head) + split * kPartBytes, is_active ? splits - split : 0, dim);
      const Words<2> result = merge.finish();
      if (is_active && thread_index() % kLanes == 0) store_relaxed(output_of(head) + 2 * dim, result);
    }
  }

 private:
  static constexpr int kSpare = kConsumers / (kUsualHeads * kDim / 4);
  static constexpr int kLanes = kSpare >= 8 ? 8 : (kSpare >= 4 ? 4 : (kSpare >= 2 ? 2 : 1));
  static constexpr int kAtOnce = kLanes >= 4 ? 4 : 8;

  MEGALOOM_DEVICE void add(Consumer& consumer, int operand, const char* parts, int count, int dim) {
    const int lane = thread_index() % kLanes;
    const auto exists = [=](int piece) { return piece * kLanes + lane < count; };
    const auto values_at = [=](int piece) {
      return exists(piece) ? (piece * kLanes + lane) * kPartBytes + 4 * dim : -1;
    };
    const auto scores_at = [=](int piece) { return exists(piece) ? values_at(piece) + 4 * (kDim - dim) : -1; };
    Words<4> values[kAtOnce];
    Words<2> scores[kAtOnce];
    Consumer::request(parts, values, values_at);
    Consumer::request(parts, scores, scores_at);
    consumer.collect_both(operand, parts, values, values_at, scores, scores_at);

    float raised = largest_;
    MEGALOOM_UNROLL
    for (int piece = 0; piece < kAtOnce; ++piece) {
      if (exists(piece)) raised = maximum(raised, as_float(scores[piece].word[0]));
    }
    raised = lane_max<kLanes>(raised);
    const float shrink = power_of_two(largest_ - raised);
    largest_ = raised;
    total_ *= shrink;
    MEGALOOM_UNROLL
    for (float& sum : sums_) sum *= shrink;
    MEGALOOM_UNROLL
    for (int piece = 0; piece < kAtOnce; ++piece) {
      const float weight = exists(piece) ? power_of_two(as_float(scores[piece].word[0]) - raised) : 0;
      total_ += weight * as_float(scores[piece].word[1]);
      MEGALOOM_UNROLL
      for (int i = 0; i < 4; ++i) sums_[i] += weight * as_float(values[piece].word[i]);
    }
  }

  MEGALOOM_DEVICE Words<2> finish() {
    const float scale = reciprocal(lane_sum<kLanes>(total_));
    MEGALOOM_UNROLL
    for (float& sum : sums_) sum = lane_sum<kLanes>(sum) * scale;
    return {pack_bf16(sums_[0], sums_[1]), pack_bf16(sums_[2], sums_[3])};
  }

  float largest_ = -1e30F;
  float total_ = 0;
  float sums_[4] = {};
};

}  // namespace megaloom::device
