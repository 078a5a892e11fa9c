#pragma once

// Makes a grouping's table in a tile's scratch. Members of a group come in no fixed order, and no result depends on
// theirs.

#include "codegen/device/runtime/consumer.cuh"

namespace megaloom::device {

/// All consumers call `clear`, then `count` for every key of the step, `add_up`, and `place` for the task's own keys.
template <class Config>
class GroupTable {
 public:
  static MEGALOOM_DEVICE void clear() {
    for (int group = thread_index(); group < kPadded; group += kConsumers) scratch<Scratch>().counts[group] = 0;
    sync_consumers();
  }

  static MEGALOOM_DEVICE void count(u32 group, bool is_of_earlier_task) {
    fetch_add(&scratch<Scratch>().counts[group], is_of_earlier_task ? 0x10001 : 1);
  }

  /// One task writes the prefix sum and the blocks. Argument 1 is how many blocks there can be.
  static MEGALOOM_DEVICE void add_up(Consumer& consumer, bool writes_blocks) {
    sync_consumers();
    if (thread_index() < 32) make_prefix_sums(scratch<Scratch>());
    sync_consumers();
    if (writes_blocks) write_blocks(consumer, scratch<Scratch>());
  }

  static MEGALOOM_DEVICE void place(Consumer& consumer, u32 group, Member member) {
    auto& memory = scratch<Scratch>();
    consumer.members()[memory.first_members[group] + (fetch_add(&memory.counts[group], 0x10000) >> 16)] = member;
  }

 private:
  static constexpr int kPadded = round_up(Config::kGroups, 32);

  struct Scratch {
    /// A group's members in the low half. In the high half, those of them that are placed before this task's next.
    u32 counts[kPadded];
    u32 first_members[kPadded];
    u32 first_blocks[kPadded];
  };

  static MEGALOOM_DEVICE int members_of(const Scratch& memory, int group) {
    return static_cast<int>(memory.counts[group] % 0x10000);
  }

  /// By one warp. A lane takes a run of groups.
  static MEGALOOM_DEVICE void make_prefix_sums(Scratch& memory) {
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
