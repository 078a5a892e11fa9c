#pragma once

// A ready queue is an array with a word for every task that could be pushed, so it cannot overflow or wrap. Pushing
// reserves words at the tail. A loader takes a ticket for one word and polls it. Shard s has every s-th word and its
// own head. None of this orders memory: a claimed task still waits on its events.

#include "codegen/device/runtime/waits.cuh"

namespace megaloom::device {

class ReadyQueue {
 public:
  MEGALOOM_DEVICE ReadyQueue(const LaunchArgs& args, u32* counters) : args_(args), counters_(counters) {}

  /// Returns the index of a task, or -1 once this worker's shard is spent.
  [[nodiscard]] MEGALOOM_DEVICE int claim(const Task& drain) const {
    const u32 shard = block_index() % args_.queue_shards;
    const u32 ticket = fetch_add(counter(kQueueHeads + shard), 1) * args_.queue_shards + shard;
    const u32 ready_at_once = drain.id;
    const u32 size = drain.at[2];
    if (ticket < ready_at_once) return drain.at[1] + static_cast<int>(ticket);
    for (Patience patience; ticket < size;) {
      const u32 entry = load_relaxed<1>(entries() + ticket - ready_at_once).word[0];
      const u32 struck_off = load_relaxed<1>(counter(kQueueStruckOff)).word[0];
      if (entry != 0) return static_cast<int>(entry) - 1;
      if (ticket + struck_off >= size) break;
      if (!patience.exhausted(args_)) continue;
      record_stall(args_, drain, kQueueStall, drain.at[0], ticket, 0);
      break;
    }
    return -1;
  }

  /// A whole warp arrives at a gate of this queue, for one task. If that is the last arrival, it pushes.
  MEGALOOM_DEVICE void arrive(Gate gate, u32* arrivals, PrefixSum table, int group) const {
    const int lane = thread_index() % 32;
    if (kGroups && gate.kind == Gate::kAfterBlocks) gate.count *= table.blocks();
    if (kGroups && gate.kind == Gate::kPerGroup) {
      arrivals += group * kCounterWords;
      gate.count *= table.blocks_of(group);
      gate.first_task += gate.tasks * table.first_block(group);
      gate.tasks *= table.blocks_of(group);
    }
    const bool sizes = kGroups && gate.kind >= Gate::kSizes;
    u32 pushed = 0;
    u32 place = 0;
    if (lane == 0 &&
        (gate.count == 1 || (sizes ? fetch_increment_ordered(arrivals) : fetch_add(arrivals, 1)) + 1 == gate.count)) {
      pushed = sizes ? gate.tasks * table.blocks() : gate.tasks;
      if (sizes) fetch_add(counter(kQueueStruckOff), gate.most_tasks - pushed);
      if (gate.kind == Gate::kTrims) pushed = 0;
      place = fetch_add(counter(kQueueTail), pushed);
    }
    pushed = from_first_lane(pushed);
    place = from_first_lane(place);
    for (u32 i = lane; i < pushed; i += 32) store_relaxed<1>(entries() + place + i, {gate.first_task + i + 1});
  }

 private:
  [[nodiscard]] MEGALOOM_DEVICE u32* counter(u32 index) const { return counters_ + index * kCounterWords; }
  [[nodiscard]] MEGALOOM_DEVICE u32* entries() const { return counter(kQueueHeads + args_.queue_shards); }

  const LaunchArgs& args_;
  u32* counters_;
};

}  // namespace megaloom::device
