#pragma once

// A worker's shared memory. The generated source defines kScratchBytes and kPageBytes before it includes this.

#include "codegen/device/math.cuh"

namespace megaloom::device {

constexpr int kControlBytes = 2048;
constexpr int kMaxRingPages = 16;
constexpr int kTaskSlots = 6;

/// A task as the loader hands it to the consumers, with its operands resolved for this step.
struct Assignment {
  Task task;
  Operator op;
};

struct Control {
  Barrier page_full[kMaxRingPages];
  Barrier page_empty[kMaxRingPages];
  Barrier slot_full[kTaskSlots];
  Barrier slot_empty[kTaskSlots];
  Barrier step_begun;
  int step_tokens;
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

  /// One token's row of an operand, or the start of a weight.
  [[nodiscard]] MEGALOOM_DEVICE char* row(int operand, int token = 0) const {
    const Operand& found = slot().op.operands[operand];
    return reinterpret_cast<char*>(found.address + static_cast<u64>(token) * found.row_stride);
  }
  /// One integer of an input.
  [[nodiscard]] MEGALOOM_DEVICE int index(int operand, int token) const {
    return *reinterpret_cast<const int*>(row(operand, token));
  }
  /// The KV page that holds a given page of a sequence.
  [[nodiscard]] MEGALOOM_DEVICE u64 kv_page(int sequence, int page) const {
    return static_cast<u32>(args_.page_table[sequence * args_.page_table_stride + page]);
  }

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
