#pragma once

// A task finds the best of one block of a token's scores or, in the final stage, of the blocks' candidates.

#include "codegen/device/worker.cuh"

namespace megaloom::device {

template <class Config>
class Argmax {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    Candidate best = Config::kFinal ? scan_candidates(consumer) : scan_scores(consumer);
    MEGALOOM_UNROLL
    for (int lanes = 1; lanes < 32; lanes *= 2) {
      best.consider({as_float(shuffle_xor(as_bits(best.score), lanes)), shuffle_xor(best.index, lanes)});
    }
    if (thread_index() % 32 == 0) scratch<Scratch>().of_warp[thread_index() / 32] = best;
    sync_consumers();
    if (thread_index() != 0) return;
    for (const Candidate& other : scratch<Scratch>().of_warp) best.consider(other);
    char* output = consumer.row(kOutput, consumer.at(0));
    if constexpr (Config::kFinal) {
      store_relaxed<1>(output, {best.index});
    } else {
      store_relaxed<2>(output + consumer.at(1) * kCandidateBytes, {as_bits(best.score), best.index});
    }
  }

 private:
  enum Operands : unsigned char { kOutput, kInput };
  static constexpr int kCandidateBytes = 32;

  /// A NaN never wins, so the index is a valid one whatever the scores are.
  struct Candidate {
    float score;
    u32 index;

    MEGALOOM_DEVICE void consider(Candidate other) {
      if (other.score > score || (other.score == score && other.index < index)) *this = other;
    }
  };
  struct Scratch {
    Candidate of_warp[kConsumerWarps];
  };

  static MEGALOOM_DEVICE Candidate worst() { return {as_float(0xFF800000), 0}; }

  static MEGALOOM_DEVICE Candidate scan_scores(Consumer& consumer) {
    constexpr int kPieces = 4;
    const int begin = consumer.at(1) * consumer.argument();
    const int end = least(begin + consumer.argument(), Config::kWidth);
    Candidate best = worst();
    for (int first = begin + 4 * thread_index(); first < end; first += 4 * kConsumers * kPieces) {
      const auto column_of = [=](int piece) { return first + 4 * kConsumers * piece; };
      Words<4> pieces[kPieces];
      consumer.receive(kInput, consumer.row(kInput, consumer.at(0)), pieces,
                       [=](int piece) { return column_of(piece) < end ? 4 * column_of(piece) : -1; });
      MEGALOOM_UNROLL
      for (int i = 0; i < 4 * kPieces; ++i) {
        const int column = column_of(i / 4) + i % 4;
        if (column < end) best.consider({as_float(pieces[i / 4].word[i % 4]), static_cast<u32>(column)});
      }
    }
    return best;
  }

  static MEGALOOM_DEVICE Candidate scan_candidates(Consumer& consumer) {
    Candidate best = worst();
    for (int block = thread_index(); block < consumer.argument(); block += kConsumers) {
      const Words<2> found =
          consumer.receive<2>(kInput, consumer.row(kInput, consumer.at(0)) + block * kCandidateBytes);
      best.consider({as_float(found.word[0]), found.word[1]});
    }
    return best;
  }
};

}  // namespace megaloom::device
