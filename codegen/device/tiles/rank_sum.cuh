#pragma once

// A task takes some tokens. A thread requests one vector of every rank at once.

#include "codegen/device/tiles/parts/formula.cuh"

namespace megaloom::device {

template <class Config>
struct RankSum {
  enum Operands : unsigned char { kOutput, kParts };
  static constexpr int kVectors = Config::kVectors;

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int first_token = consumer.at(1) * consumer.argument();
    const int vectors = least(consumer.argument(), consumer.tokens() - first_token) * kVectors;
    MEGALOOM_NO_UNROLL
    for (int vector = thread_index(); vector < vectors; vector += kConsumers) {
      const int token = first_token + vector / kVectors;
      Words<4> parts[kRanks];
      consumer.receive(
          kParts, consumer.row(kParts, token), parts,
          [=](int rank) { return 16 * (rank * kVectors + vector % kVectors); }, vector >= kConsumers);
      float sums[8] = {};
      MEGALOOM_UNROLL
      for (int i = 0; i < 8 * kRanks; ++i) sums[i % 8] += bf16_at(parts[i / 8], i % 8);
      store_vector<false>(consumer.row(kOutput, token), 8 * (vector % kVectors), sums);
    }
  }
};

}  // namespace megaloom::device
