#pragma once

#include "codegen/device/tracer.cuh"

namespace megaloom::device {

/// The one thread that walks a worker's queue, hands tasks to the consumers and streams their pages into the ring.
/// Unless a tile streams what this step wrote, it waits on no event: it runs ahead until the ring is full.
class Loader : public TaskView {
 public:
  explicit MEGALOOM_DEVICE Loader(const LaunchArgs& args) : TaskView(args) {}

  template <class Tiles>
  MEGALOOM_DEVICE void run_queue(u32 set, int tokens) {
    set_ = set;
    tokens_ = tokens;
    // Records are requested a task before they are needed, so the stream never waits for one. A wide kernel's
    // loader has no registers for that, and its tasks are long.
    Task task = fetch_task(0);
    Task next = fetch_task(1);
    Operator op;
    if constexpr (!kWide) op = operator_of(task);
    for (int turn = 2;; ++turn, slot_.advance(kTaskSlots)) {
      if constexpr (kWide) {
        hand_over(task, operator_of(task));
      } else {
        hand_over(task, op);
      }
      if (task.op < 0) return slot_.advance(kTaskSlots);
      task = next;
      if constexpr (!kWide) op = operator_of(task);
      next = fetch_task(turn);
      tracer_.begin();
      if (at(0) * slot().op.task_tokens < tokens_) Tiles::dispatch(slot().op.tile, *this);
      tracer_.end(args_, slot().task.id);
    }
  }

  template <class Tile>
  MEGALOOM_DEVICE void run() {
    if constexpr (requires { Tile::load(*this); }) Tile::load(*this);
  }

  /// For a tile that streams what this step wrote.
  MEGALOOM_DEVICE void await_inputs() {
    await_previous_kernel();
    for (int i = 0; i < slot().task.waits; ++i) {
      const Link link = args_.links[slot().task.first_link + i];
      await_counter(args_, slot().task, link, counter(link.counter));
    }
    fence_copy_engine();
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

  [[nodiscard]] MEGALOOM_DEVICE const Operator& operator_of(const Task& task) const {
    return args_.operators[2 * greatest(task.op, 0) + set_];
  }

  MEGALOOM_DEVICE void hand_over(const Task& task, const Operator& op) {
    await_barrier(args_, control().slot_empty[slot_.index], slot_.parity ^ 1);
    slot().task = task;
    slot().op = op;
    barrier_arrive(control().slot_full[slot_.index]);
  }

  Cursor oldest_;
  int in_flight_ = 0;
  LoaderTracer tracer_;
};

}  // namespace megaloom::device
