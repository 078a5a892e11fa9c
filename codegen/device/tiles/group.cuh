#pragma once

// Every task counts all of a step's keys, and then lists the members of its own tokens.

#include "codegen/device/tiles/parts/group_table.cuh"

namespace megaloom::device {

template <class Config>
class Group {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    using Table = GroupTable<Config>;
    const int share = ceil_div(consumer.tokens(), consumer.argument(0));
    const int first = least(consumer.at(0) * share, consumer.tokens());
    Table::clear();
    for_each_key(consumer, 0, consumer.tokens(),
                 [&](u32 group, int token, int /*slot*/) { Table::count(group, token < first); });
    Table::add_up(consumer, consumer.at(0) == 0);
    for_each_key(consumer, first, least(first + share, consumer.tokens()),
                 [&](u32 group, int token, int slot) { Table::place(consumer, group, Member::of(token, slot)); });
  }

 private:
  static constexpr int kVectors = ceil_div(Config::kSlots, 4);  // of one token's keys

  template <class Visit>
  static MEGALOOM_DEVICE void for_each_key(Consumer& consumer, int first_token, int end_token, Visit visit) {
    constexpr int kPieces = kWide ? 8 : 1;
    MEGALOOM_NO_UNROLL
    for (int first = first_token * kVectors + thread_index(); first < end_token * kVectors;
         first += kPieces * kConsumers) {
      Words<4> keys[kPieces];
      MEGALOOM_UNROLL
      for (int i = 0; i < kPieces; ++i) {
        const int vector = least(first + i * kConsumers, end_token * kVectors - 1);
        keys[i] = reinterpret_cast<const Words<4>*>(consumer.row(kGroupKeys, vector / kVectors))[vector % kVectors];
      }
      MEGALOOM_UNROLL
      for (int i = 0; i < 4 * kPieces; ++i) {
        const int vector = first + i / 4 * kConsumers;
        const int slot = vector % kVectors * 4 + i % 4;
        const u32 key = keys[i / 4].word[i % 4];
        // After a wait that timed out, a key may be anything.
        if (vector < end_token * kVectors && slot < Config::kSlots && key < Config::kGroups)
          visit(key, vector / kVectors, slot);
      }
    }
  }
};

}  // namespace megaloom::device
