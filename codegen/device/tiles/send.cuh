#pragma once

// A task copies some tokens' rows to one rank, with stores to its peer-mapped memory.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

template <class Config>
struct Send {
  enum Operands : unsigned char { kInput, kFirstDestination };
  static constexpr int kVectors = Config::kVectors;
  static constexpr int kInFlight = 8;

  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    const int destination = consumer.at(0);
    const int first_token = consumer.at(1) * consumer.argument();
    const int vectors = least(consumer.argument(), consumer.tokens() - first_token) * kVectors;
    const char* source = consumer.row(kInput, first_token) + (Config::kScatters ? 16 * kVectors * destination : 0);
    // The last rank's share of a vocabulary may be short.
    const int room = Config::kRowVectors - consumer.rank() * kVectors;
    MEGALOOM_NO_UNROLL
    for (int first = thread_index(); first < vectors; first += kInFlight * kConsumers) {
      const auto offset_of = [&](int piece) {
        const int vector = first + piece * kConsumers;
        return vector < vectors
                   ? vector / kVectors * static_cast<int>(consumer.stride(kInput)) + 16 * (vector % kVectors)
                   : -1;
      };
      Words<4> pieces[kInFlight];
      consumer.receive(kInput, source, pieces, offset_of, first > thread_index());
      MEGALOOM_UNROLL
      for (int piece = 0; piece < kInFlight; ++piece) {
        const int vector = first + piece * kConsumers;
        if (vector >= vectors || vector % kVectors >= room) continue;
        MEGALOOM_UNROLL
        for (u32& word : pieces[piece].word) word = word == kPoison ? 0x7FFF7FFF : word;  // a caller's NaNs
        store_relaxed(consumer.row(kFirstDestination + destination, first_token + vector / kVectors) +
                          16 * (consumer.rank() * kVectors + vector % kVectors),
                      pieces[piece]);
      }
    }
  }
};

}  // namespace megaloom::device
