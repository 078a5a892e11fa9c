#pragma once

#include "codegen/device/runtime/ready_queue.cuh"
#include "codegen/device/runtime/tracer.cuh"

namespace megaloom::device {

/// The thread or warp that walks a worker's queue, hands tasks to the consumers and streams their pages into the ring.
/// Unless a tile streams what this step wrote, it waits on no event: it runs ahead until the ring is full.
class Loader : public TaskView {
 public:
  explicit MEGALOOM_DEVICE Loader(const LaunchArgs& args) : TaskView(args) {}

  template <class Tiles>
  MEGALOOM_DEVICE void run_queue(u32 set, int tokens) {
    set_ = set;
    tokens_ = tokens;
    if (is_first()) control().last_fired = control().recalled = ~0U;
    // Records are requested a task before they are needed, so the stream never waits for one. A loader that
    // has given up its registers has none for an operator's, and its tasks are long.
    Task task = fetch_task(0);
    Task next = fetch_task(1);
    BoundOperator op;
    if constexpr (!kTradesRegisters) op = operator_of(task);
    const int last_position = kDecoder && !kWide ? once([&] { return read_places(); }) : 0;
    for (int turn = 2;; slot_.advance(kTaskSlots)) {
      const auto advance = [&] {
        task = next;
        if constexpr (!kTradesRegisters) op = operator_of(task);
        if (kDecoder && !kWide && last_position < task.next_idles_to * Task::kIdleKeys) ++turn;
        next = fetch_task(turn++);
      };
      int claimed = -1;
      while (kDynamic && task.op == Task::kDrain && (claimed = once([&] { return claim(task); })) < 0) advance();
      if (claimed >= 0) {
        hand_over(args_.tasks[claimed], operator_of(args_.tasks[claimed]));
      } else {
        if constexpr (kTradesRegisters) {
          hand_over(task, operator_of(task));
        } else {
          hand_over(task, op);
        }
        if (task.op == Task::kEnd) return slot_.advance(kTaskSlots);
        advance();
      }
      tracer_.begin();
      if (at(0) * slot().op.task_tokens < tokens_) Tiles::dispatch(slot().op.tile, *this);
      if (is_first()) tracer_.end(args_, slot().task.id);
    }
  }

  template <class Tile>
  MEGALOOM_DEVICE void run() {
    if constexpr (requires { Tile::load(*this); }) Tile::load(*this);
  }

  /// For a tile that streams, or steers by, what this step wrote. Returns false if a wait gave up.
  MEGALOOM_DEVICE bool await_inputs() {
    return once([&] { return await_counters(); });
  }

  /// One word of an input, or poison if the wait for it gave up. `meanwhile()` comes between two polls.
  template <class Meanwhile>
  MEGALOOM_DEVICE u32 receive(int operand, int index, Meanwhile meanwhile) {
    if (!await_inputs()) return kPoison;
    for (Patience patience;; meanwhile()) {
      const u32 word = load_relaxed<1>(row(operand) + 4 * index).word[0];
      if (word != kPoison || !is_polled(operand)) return word;
      if (!patience.exhausted(args_)) continue;
      record_stall(args_, slot().task, kPayloadStall, operand, 1, 0);
      return kPoison;
    }
  }

  /// Whether the last call in this step named the same tensor, whose memory must be its own.
  MEGALOOM_DEVICE bool recall(int operand) {
    const auto address = static_cast<u32>(slot().op.operands[operand].address);
    return once([&] {
      const bool is_same = address == control().recalled;
      control().recalled = address;
      return is_same;
    });
  }

  /// Waits for a free page, which will be full once copies of `bytes` in all have landed. Where the consumers already
  /// wait for it, so that it delays no signal, one more page may be in flight.
  MEGALOOM_DEVICE void open_page(u32 bytes, bool is_awaited = false) {
    tracer_.await_room(args_, control().page_empty[page_.index], page_.parity ^ 1, bytes);
    fence_shared_async();  // a warp releases a page once its reads are issued, and a copy could overtake them
    const int most = is_awaited ? least(args_.pages_in_flight + 1, args_.ring_pages) : args_.pages_in_flight;
    if ((kGroups || kSteers) && !kWide && in_flight_ > most) {
      await_oldest();
      --in_flight_;
    }
    if (in_flight_ == most) {
      await_oldest();
    } else {
      ++in_flight_;
    }
    begin_stream(control().page_full[page_.index], bytes);
  }
  MEGALOOM_DEVICE void copy(int offset, const char* source, u32 bytes) {
    stream(ring_page(page_.index) + offset, source, bytes, control().page_full[page_.index]);
  }
  MEGALOOM_DEVICE void close_page() {
    end_stream(control().page_full[page_.index]);
    page_.advance(args_.ring_pages);
  }

 private:
  static MEGALOOM_DEVICE bool is_first() { return kLoaders == 1 || thread_index() == kConsumers; }

  /// For whatever a warp must do only once, or agree on. All lanes get the answer, and see what the first has seen.
  template <class Decide>
  static MEGALOOM_DEVICE auto once(Decide decide) -> decltype(decide()) {
    if constexpr (kLoaders == 1) return decide();
    const u32 answer = is_first() ? decide() : 0;
    sync_warp();
    return from_first_lane(answer);
  }

  MEGALOOM_DEVICE bool await_counters() {
    await_previous_kernel();
    for (int i = 0; i < slot().task.waits; ++i) {
      const Link link = args_.links[slot().task.first_link + i];
      if (kGroups && link.counter == control().last_fired) continue;
      if (!await_counter(args_, slot().task, link, counter(link.counter))) return false;
      control().last_fired = link.counter;
    }
    return true;
  }

  MEGALOOM_DEVICE void await_oldest() {
    await_barrier(args_, control().page_full[oldest_.index], oldest_.parity);
    oldest_.advance(args_.ring_pages);
  }

  /// Returns the highest position.
  [[nodiscard]] MEGALOOM_DEVICE int read_places() const {
    int highest = 0;
    MEGALOOM_NO_UNROLL
    for (int first = 0; first < (kPlaces > kMmaTokens ? tokens_ : 1); first += kMmaTokens) {
      Place places[kMmaTokens];
      MEGALOOM_UNROLL
      for (int i = 0; i < kMmaTokens; ++i) places[i] = read_place(args_.rows, least(first + i, tokens_ - 1));
      MEGALOOM_UNROLL
      for (int i = 0; i < kMmaTokens; ++i) {
        control().places[first + i] = places[i];
        highest = greatest(highest, places[i].position);
      }
    }
    return highest;
  }

  [[nodiscard]] MEGALOOM_DEVICE Task fetch_task(int turn) const {
    return turn < args_.turns ? args_.tasks[turn * worker_count(args_) + worker_index(args_)] : Task{Task::kEnd};
  }

  [[nodiscard]] MEGALOOM_DEVICE const BoundOperator& operator_of(const Task& task) const {
    return static_cast<const BoundOperator*>(args_.operators)[2 * greatest(task.op, 0) + set_];
  }

  /// A worker holds at most two tasks when it claims, or the first to come would take a whole grid.
  MEGALOOM_DEVICE int claim(const Task& drain) {
    const int before_last = slot_.index - 2;
    await_barrier(args_, control().slot_empty[before_last < 0 ? before_last + kTaskSlots : before_last],
                  before_last < 0 ? slot_.parity ^ 1 : slot_.parity);
    return ReadyQueue(args_, counter(drain.at[0])).claim(drain);
  }

  MEGALOOM_DEVICE void hand_over(const Task& task, const BoundOperator& op) {
    if (is_first()) fill_slot(task, op);
    if constexpr (kLoaders > 1) sync_warp();
  }

  MEGALOOM_DEVICE void fill_slot(const Task& task, const BoundOperator& op) {
    await_barrier(args_, control().slot_empty[slot_.index], slot_.parity ^ 1);
    slot().task = task;
    if constexpr (kTradesRegisters) {
      // The whole record would not fit in this loader's registers.
      struct Half {
        Words<4> words[sizeof(BoundOperator) / sizeof(Words<4>) / 2];
      };
      static_assert(2 * sizeof(Half) == sizeof(BoundOperator));
      MEGALOOM_NO_UNROLL
      for (int i = 0; i < 2; ++i) reinterpret_cast<Half*>(&slot().op)[i] = reinterpret_cast<const Half*>(&op)[i];
    } else {
      slot().op = op;
    }
    // Only the loader reads a block, so that both sides agree on the task's pages even if a wait timed out.
    if (kGroups && task.op >= 0 && op.has_blocks) {
      control().blocks[slot_.index] =
          await_counters() ? reinterpret_cast<const Block*>(row(kGroupBlocks))[at(0)] : Block{};
    }
    barrier_arrive(control().slot_full[slot_.index]);
  }

  Cursor oldest_;
  int in_flight_ = 0;
  LoaderTracer tracer_;
};

}  // namespace megaloom::device
