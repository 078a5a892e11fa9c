#pragma once

// A worker's shared memory. The generated source defines the sizes and the features before it includes this.

#include "codegen/device/runtime/groups.cuh"
#include "codegen/device/runtime/rows.cuh"

namespace megaloom::device {

constexpr int kConsumers = 32 * kConsumerWarps;
constexpr int kMaxRingPages = 14;
constexpr int kMaxStages = 8;
constexpr int kTaskSlots = 6;
constexpr int kMmaTokens = 8;

enum GroupOperand : unsigned char {
  kGroupMembers = kOperands - kGroupOperands,
  kGroupPrefixSum,
  kGroupBlocks,
  kGroupKeys
};

MEGALOOM_DEVICE void sync_consumers() { sync_first_threads<kConsumers>(); }

// Within a rank.
MEGALOOM_DEVICE int worker_count(const LaunchArgs& args) { return kRanks > 1 ? args.workers : block_count(); }
MEGALOOM_DEVICE int worker_index(const LaunchArgs& args) {
  return kRanks > 1 ? block_index() % args.workers : block_index();
}

struct BoundOperator : Operator {
  Operand operands[kOperands];
};

/// A task as the loader hands it to the consumers, with its operands resolved for this step.
struct Assignment {
  Task task;
  BoundOperator op;
};

/// What the consumers ask of the feeders: some bytes of some rows, several times over.
struct Feed {
  const char* source;
  u32 token_stride;
  u32 slot_stride;
  int bytes;
  int repeats;
  int rows;
  short stages;
  unsigned short stage_bytes;
  /// With no rows, the `feed` of the tile in this slot does the work. With no tokens either, the feeders end.
  struct {
    short slot;
    short tokens;
    int argument;
  } own;
};

struct Control {
  Barrier page_full[kMaxRingPages];
  Barrier page_empty[kMaxRingPages];
  Barrier slot_full[kTaskSlots];
  Barrier slot_empty[kTaskSlots];
  Barrier stage_full[kWide ? kMaxStages : 1];
  Barrier stage_empty[kWide ? kMaxStages : 1];
  union {
    Place places[kWide ? 1 : kPlaces];  ///< read once a step, by the loader
    WorkerState first_state;            ///< in a wide kernel, which reads no places
  };
  Barrier step_begun;
  int step_tokens;
  u32 last_fired;  ///< this and the next are the loader's, which is short of registers
  u32 recalled;
  Feed feed;
  Block blocks[kTaskSlots];
  Assignment slots[kTaskSlots];
  WarpTimes warp_times[kConsumerWarps];
};
static_assert(sizeof(Control) <= kControlBytes);

MEGALOOM_DEVICE Control& control() { return *reinterpret_cast<Control*>(shared_memory()); }

/// A tile's own memory, valid for one task.
template <class Scratch>
MEGALOOM_DEVICE Scratch& scratch() {
  static_assert(sizeof(Scratch) <= kScratchBytes, "the operator's host file understates its tile's scratch");
  return *reinterpret_cast<Scratch*>(shared_memory() + kControlBytes);
}

MEGALOOM_DEVICE char* ring_page(int index) {
  return shared_memory() + (kControlBytes + kScratchBytes + index * kPageBytes);
}

/// A place in a circular buffer whose barriers flip once a lap.
struct Cursor {
  int index = 0;
  u32 parity = 0;

  MEGALOOM_DEVICE void advance(int size) {
    if (++index < size) return;
    index = 0;
    parity ^= 1;
  }
};

/// What the loader and the consumers both know of the task in hand.
class TaskView {
 public:
  [[nodiscard]] MEGALOOM_DEVICE int at(int axis) const { return slot().task.at[axis]; }
  [[nodiscard]] MEGALOOM_DEVICE int argument(int which = 0) const { return slot().op.arguments[which]; }
  [[nodiscard]] MEGALOOM_DEVICE int tokens() const { return tokens_; }
  [[nodiscard]] MEGALOOM_DEVICE int sequence_tokens() const { return args_.sequence_tokens; }

  [[nodiscard]] MEGALOOM_DEVICE int rank() const { return kRanks > 1 ? args_.rank : 0; }

  /// One token's row of an operand, or the start of a weight.
  [[nodiscard]] MEGALOOM_DEVICE char* row(int operand, int token = 0) const {
    const Operand& found = slot().op.operands[operand];
    return reinterpret_cast<char*>(found.address + static_cast<u64>(token) * found.row_stride);
  }
  [[nodiscard]] MEGALOOM_DEVICE u32 stride(int operand) const { return slot().op.operands[operand].row_stride; }
  [[nodiscard]] MEGALOOM_DEVICE bool is_polled(int operand) const { return slot().op.operands[operand].polled != 0; }
  /// One integer of an input.
  [[nodiscard]] MEGALOOM_DEVICE int index(int operand, int token) const {
    return *reinterpret_cast<const int*>(row(operand, token));
  }
  [[nodiscard]] MEGALOOM_DEVICE Place place(int token) const {
    return kWide ? read_place(args_.rows, token) : control().places[token];
  }
  [[nodiscard]] MEGALOOM_DEVICE const CacheStrides& cache_strides(int operand) const {
    return reinterpret_cast<const CacheStrides&>(slot().op.operands[operand]);
  }
  [[nodiscard]] MEGALOOM_DEVICE const LaunchArgs& launch() const { return args_; }

  // The operator's grouping, once its table has been written.
  [[nodiscard]] MEGALOOM_DEVICE const Block& block() const { return control().blocks[slot_.index]; }
  [[nodiscard]] MEGALOOM_DEVICE Member* members() const { return reinterpret_cast<Member*>(row(kGroupMembers)); }
  [[nodiscard]] MEGALOOM_DEVICE PrefixSum prefix_sum() const { return {reinterpret_cast<u32*>(row(kGroupPrefixSum))}; }

 protected:
  explicit MEGALOOM_DEVICE TaskView(const LaunchArgs& args) : args_(args) {}
  [[nodiscard]] MEGALOOM_DEVICE Assignment& slot() const { return control().slots[slot_.index]; }
  [[nodiscard]] MEGALOOM_DEVICE u32* counter(u32 index) const {
    return args_.counters + static_cast<u64>((set_ * args_.counter_count + index) * kCounterWords);
  }

  const LaunchArgs& args_;
  u32 set_ = 0;
  int tokens_ = 0;
  Cursor slot_;
  Cursor page_;
};

}  // namespace megaloom::device
