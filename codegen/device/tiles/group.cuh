#pragma once

// Every task counts all of a step's keys, and then lists the members of its own tokens. The first also writes the
// prefix sum and the blocks. Members of a group come in no fixed order, and no result depends on theirs.

#include "codegen/device/consumer.cuh"

namespace megaloom::device {

template <class Config>
class Group {
 public:
  static MEGALOOM_DEVICE void compute(Consumer& consumer) {
    auto& memory = scratch<Scratch>();
    const int share = ceil_div(consumer.tokens(), consumer.argument(0));
    const int first = least(consumer.at(0) * share, consumer.tokens());
    for (int group = thread_index(); group < kPadded; group += kConsumers) memory.counts[group] = 0;
    sync_consumers();
    for_each_key(consumer, 0, consumer.tokens(), [&](u32 group, int token, int /*slot*/) {
      fetch_add(&memory.counts[group], token < first ? 0x10001 : 1);
    });
    sync_consumers();
    if (thread_index() < 32) add_up(memory);
    sync_consumers();
    if (consumer.at(0) == 0) write_blocks(consumer, memory);
    for_each_key(consumer, first, least(first + share, consumer.tokens()), [&](u32 group, int token, int slot) {
      const u32 earlier = fetch_add(&memory.counts[group], 0x10000) >> 16;
      consumer.members()[memory.first_members[group] + earlier] = Member::of(token, slot);
    });
  }

 private:
  static constexpr int kPadded = round_up(Config::kGroups, 32);
  static constexpr int kVectors = ceil_div(Config::kSlots, 4);  // of one token's keys

  struct Scratch {
    /// A group's members in the low half. In the high half, those of them that are placed before this task's next.
    u32 counts[kPadded];
    u32 first_members[kPadded];
    u32 first_blocks[kPadded];
  };

  static MEGALOOM_DEVICE int members_of(const Scratch& memory, int group) {
    return static_cast<int>(memory.counts[group] % 0x10000);
  }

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

  /// One warp makes both prefix sums. A lane takes a run of groups.
  static MEGALOOM_DEVICE void add_up(Scratch& memory) {
    constexpr int kRun = kPadded / 32;
    const int lane = thread_index();
    u32 members = 0;
    u32 blocks = 0;
    for (int group = lane * kRun; group < (lane + 1) * kRun; ++group) {
      members += members_of(memory, group);
      blocks += ceil_div(members_of(memory, group), Config::kBlockRows);
    }
    members = lane_prefix(members, lane);
    blocks = lane_prefix(blocks, lane);
    for (int group = lane * kRun; group < (lane + 1) * kRun; ++group) {
      memory.first_members[group] = members;
      memory.first_blocks[group] = blocks;
      members += members_of(memory, group);
      blocks += ceil_div(members_of(memory, group), Config::kBlockRows);
    }
  }

  /// The sum over the lanes before this one.
  static MEGALOOM_DEVICE u32 lane_prefix(u32 value, int lane) {
    u32 before = 0;
    MEGALOOM_UNROLL
    for (int lanes = 1; lanes < 32; lanes *= 2) {
      const u32 other = shuffle_xor(value, lanes);
      if ((lane & lanes) != 0) before += other;
      value += other;
    }
    return before;
  }

  static MEGALOOM_DEVICE void write_blocks(Consumer& consumer, const Scratch& memory) {
    constexpr int kLast = Config::kGroups - 1;
    const int most = consumer.argument(1);
    const int total = least(
        static_cast<int>(memory.first_blocks[kLast]) + ceil_div(members_of(memory, kLast), Config::kBlockRows), most);
    u32* prefix_sum = consumer.prefix_sum().words;
    auto* blocks = reinterpret_cast<Block*>(consumer.row(kGroupBlocks));
    if (thread_index() == 0) prefix_sum[0] = prefix_sum[1 + Config::kGroups] = total;
    for (int group = thread_index(); group < Config::kGroups; group += kConsumers) {
      auto block = static_cast<int>(prefix_sum[1 + group] = memory.first_blocks[group]);
      for (int done = 0; done < members_of(memory, group) && block < most; done += Config::kBlockRows, ++block) {
        blocks[block] = {static_cast<int>(memory.first_members[group]) + done, static_cast<short>(group),
                         static_cast<short>(least(members_of(memory, group) - done, Config::kBlockRows))};
      }
    }
    for (int block = total + thread_index(); block < most; block += kConsumers) blocks[block] = {};
  }
};

}  // namespace megaloom::device
