#pragma once

#include "codegen/device/tracer.cuh"

namespace megaloom::device {

/// The one thread that walks a worker's queue, hands tasks to the consumers and streams their pages into the ring.
/// It never waits on an event, so it runs ahead across tasks and operators until the ring is full.
class Loader : public TaskView {
 public:
  MEGALOOM_DEVICE Loader(const LaunchArgs& args, u32 set) : TaskView(args), set_offset_(set * args.mailbox_set_bytes) {}

  template <class Tiles>
  MEGALOOM_DEVICE void run_queue() {
    // Records are requested a task before they are needed, so the stream never waits for one.
    Task task = fetch_task(0);
    Task next = fetch_task(1);
    Operator op = args_.operators[greatest(task.op, 0)];
    for (int turn = 2;; ++turn, slot_.advance(kTaskSlots)) {
      hand_over(task, op);
      if (task.op < 0) return;
      task = next;
      op = args_.operators[greatest(task.op, 0)];
      next = fetch_task(turn);
      tracer_.begin();
      if (has_work()) Tiles::dispatch(slot().op.tile, *this);
      tracer_.end(args_, slot().task.id);
    }
  }

  template <class Tile>
  MEGALOOM_DEVICE void run() {
    if constexpr (requires { Tile::load(*this); }) Tile::load(*this);
  }

  /// Waits for a free page, which will be full once copies of `bytes` in all have landed.
  MEGALOOM_DEVICE void open_page(u32 bytes) {
    if (in_flight_ == args_.pages_in_flight) {
      await_barrier(args_, control().page_full[oldest_.index], oldest_.parity);
      oldest_.advance(args_.ring_pages);
    } else {
      ++in_flight_;
    }
    tracer_.await_room(args_, control().page_empty[page_.index], page_.parity ^ 1, bytes);
    barrier_arrive_expecting(control().page_full[page_.index], bytes);
  }
  MEGALOOM_DEVICE void copy(int offset, const char* source, u32 bytes) {
    bulk_copy(ring_page(page_.index) + offset, source, bytes, control().page_full[page_.index]);
  }
  MEGALOOM_DEVICE void close_page() { page_.advance(args_.ring_pages); }

 private:
  [[nodiscard]] MEGALOOM_DEVICE Task fetch_task(int turn) const {
    return turn < args_.turns ? args_.tasks[turn * block_count() + block_index()] : Task{-1};
  }

  MEGALOOM_DEVICE void hand_over(const Task& task, Operator& op) {
    MEGALOOM_UNROLL
    for (Operand& operand : op.operands) operand.address += operand.polled != 0 ? set_offset_ : 0;
    await_barrier(args_, control().slot_empty[slot_.index], slot_.parity ^ 1);
    slot().task = task;
    slot().op = op;
    barrier_arrive(control().slot_full[slot_.index]);
  }

  u64 set_offset_;
  Cursor oldest_;
  int in_flight_ = 0;
  LoaderTracer tracer_;
};

}  // namespace megaloom::device
