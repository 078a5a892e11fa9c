#pragma once

#include "codegen/device/runtime/feeder.cuh"
#include "codegen/device/runtime/ready_queue.cuh"
#include "codegen/device/runtime/tracer.cuh"

namespace megaloom::device {

/// One thread of the warps that wait on events and run tiles.
class Consumer : public TaskView {
 public:
  explicit MEGALOOM_DEVICE Consumer(const LaunchArgs& args) : TaskView(args) {}

  template <class Tiles>
  MEGALOOM_DEVICE void run_queue(u32 set, int tokens) {
    set_ = set;
    tokens_ = tokens;
    for (;; slot_.advance(kTaskSlots)) {
      await_barrier(args_, control().slot_full[slot_.index], slot_.parity);
      const Task& task = slot().task;
      if (task.op < 0) break;
      const int id = task.id;
      ConsumerTracer::picked_up(args_, id);
      const Link* notifies = args_.links + task.first_link + task.waits;
      const int notify_count = task.notifies;
      const u32 first_notify = thread_index() < notify_count ? counter_of(notifies[thread_index()]) : 0;

      const bool has_blocks = kGroups && slot().op.has_blocks;
      const bool is_void = has_blocks && block().is_void();
      if (kDynamic && task.pushes_early) arrive(gates_of(task));
      if (!has_blocks) await_counters(task);  // or else the loader has
      token_ = at(0) * slot().op.task_tokens;
      const int end = least(token_ + slot().op.task_tokens, tokens_);
      if (kGroups && !is_void) await_groups(task, end);
      // The slot is about to go back to the loader, so what comes after the tile is read now.
      const Gates gates = kDynamic && !task.pushes_early ? gates_of(task) : Gates{};
      const int destination = kRanks > 1 && task.sends ? task.at[0] : -1;
      u32* const group_counter = has_blocks && !is_void ? own_group_counter(task) : nullptr;
      do {
        if (token_ < tokens_ && !is_void) Tiles::dispatch(slot().op.tile, *this);
        ConsumerTracer::finished();
        sync_consumers();
      } while (++token_ < end);

      MEGALOOM_NO_UNROLL
      for (int i = thread_index(); i < notify_count; i += kConsumers) {
        u32* const own = counter(i < kConsumers ? first_notify : counter_of(notifies[i]));
        if (kRanks > 1 && destination >= 0) {
          increment_on_peer(args_.peers[destination].counters + (own - args_.counters));
        } else {
          increment_release(own);
        }
      }
      if (group_counter != nullptr) increment_release(group_counter);
      if (thread_index() == kConsumers - 1) barrier_arrive(control().slot_empty[slot_.index]);
      if constexpr (kDynamic) arrive(gates);
      ConsumerTracer::signalled(args_, id);
    }
    sync_consumers();
    if (thread_index() == 0) barrier_arrive(control().slot_empty[slot_.index]);
    slot_.advance(kTaskSlots);
  }

  /// For a tile whose grid's first axis is tokens.
  [[nodiscard]] MEGALOOM_DEVICE int token() const { return token_; }

  /// For such a tile that divides the consumers into teams, and so takes several tokens in one turn. Returns that of
  /// this thread's team, or -1.
  template <int kTeams>
  MEGALOOM_DEVICE int team_token() {
    if constexpr (kTeams == 1) return token_;
    const int own = token_ + thread_index() / (kConsumers / kTeams);
    token_ += kTeams - 1;
    return own < least((at(0) + 1) * slot().op.task_tokens, tokens_) ? own : -1;
  }

  template <class Tile>
  MEGALOOM_DEVICE void run() {
    Tile::compute(*this);
  }

  /// Every warp takes and releases every page that the tile's `load` opened, in order.
  MEGALOOM_DEVICE const char* take_page() {
    ConsumerTracer::await_page(args_, control().page_full[page_.index], page_.parity);
    return ring_page(page_.index);
  }
  MEGALOOM_DEVICE void release_page(int lane) { release_page(keep_page(), lane); }
  /// Moves on to the next page, and returns the index with which to release this one later.
  MEGALOOM_DEVICE int keep_page() {
    const int index = page_.index;
    page_.advance(args_.ring_pages);
    return index;
  }
  static MEGALOOM_DEVICE void release_page(int index, int lane) {
    sync_warp();
    if (lane == 0) barrier_arrive(control().page_empty[index]);
  }

  MEGALOOM_DEVICE void begin_feed(const Feed& feed) {
    stage_.index = 0;
    order_feed(feed);
  }
  /// Has the feeders call the tile's `feed`.
  MEGALOOM_DEVICE void begin_own_feed(int argument) {
    begin_feed({.own = {static_cast<short>(slot_.index), static_cast<short>(tokens_), argument}});
  }
  /// Every warp takes and releases every stage of a feed, in order. Returns its index.
  MEGALOOM_DEVICE int take_stage(int stages, bool is_from_copy_engine = false) {
    const int index = stage_.index;
    await_barrier(args_, control().stage_full[index], stage_.parity());
    if (!is_from_copy_engine) fence_shared_async();
    stage_.advance(stages);
    return index;
  }
  static MEGALOOM_DEVICE void release_stage(int index, int lane) {
    sync_warp();
    if (lane == 0) barrier_arrive(control().stage_empty[index]);
  }

  /// Reads pieces of an operand that other tasks compute, all at once. `offset_of(i)` is piece i's distance in bytes
  /// from `base`, or negative for a piece that reads as zeros. A task that is already computing says so, and
  /// its trace then counts the read as a wait only if it was one.
  template <int kPieces, int kWords, class Offset>
  MEGALOOM_DEVICE void receive(int operand, const char* base, Words<kWords> (&pieces)[kPieces], Offset offset_of,
                               bool under_way = false) {
    request(base, pieces, offset_of);
    collect(operand, base, pieces, offset_of, under_way);
  }

  // Its two halves, for a tile that reads several operands at once.
  template <int kPieces, int kWords, class Offset>
  static MEGALOOM_DEVICE void request(const char* base, Words<kWords> (&pieces)[kPieces], Offset offset_of) {
    MEGALOOM_UNROLL
    for (int i = 0; i < kPieces; ++i) {
      pieces[i] = offset_of(i) < 0 ? Words<kWords>{} : load_relaxed<kWords>(base + offset_of(i));
    }
  }
  template <int kPieces, int kWords, class Offset>
  MEGALOOM_DEVICE void collect(int operand, const char* base, Words<kWords> (&pieces)[kPieces], Offset offset_of,
                               bool under_way) {
    collect(operand, under_way, [&] { return any_poisoned(pieces); }, [&] { reload(base, pieces, offset_of); });
  }
  /// For a tile that looks for the poison itself.
  template <class IsPending, class Again>
  MEGALOOM_DEVICE void collect(int operand, bool under_way, IsPending is_pending, Again again) {
    if (poll(operand, is_pending, again) || (!under_way && token_ == at(0) * slot().op.task_tokens))
      ConsumerTracer::inputs_ready();
  }

  /// For two requests of one operand, which are then polled together.
  template <int kPieces, int kWords, int kMoreWords, class Offset, class MoreOffset>
  MEGALOOM_DEVICE void collect_both(int operand, const char* base, Words<kWords> (&pieces)[kPieces], Offset offset_of,
                                    Words<kMoreWords> (&more)[kPieces], MoreOffset offset_of_more) {
    const bool waited = poll(
        operand, [&] { return any_poisoned(pieces) || any_poisoned(more); },
        [&] {
          reload(base, pieces, offset_of);
          reload(base, more, offset_of_more);
        });
    if (waited || !kWide) ConsumerTracer::inputs_ready();
  }

  template <int kWords>
  MEGALOOM_DEVICE Words<kWords> receive(int operand, const char* source) {
    Words<kWords> pieces[1];
    receive(operand, source, pieces, [](int) { return 0; });
    return pieces[0];
  }

  /// Finishes a read that was started early: polls until `piece` is no longer poison.
  template <int kWords>
  MEGALOOM_DEVICE Words<kWords> settle(int operand, const char* source, Words<kWords> piece) {
    Words<kWords> pieces[1] = {piece};
    if (settle(operand, source, pieces, [](int) { return 0; })) ConsumerTracer::inputs_ready();
    return pieces[0];
  }
  /// The same for several. A trace counts this wait as part of the work. Returns whether there was one.
  template <int kPieces, int kWords, class Offset>
  MEGALOOM_DEVICE bool settle(int operand, const char* base, Words<kWords> (&pieces)[kPieces], Offset offset_of) {
    return poll(operand, [&] { return any_poisoned(pieces); }, [&] { reload(base, pieces, offset_of); });
  }

  template <int kPieces, int kWords>
  static MEGALOOM_DEVICE bool any_poisoned(const Words<kWords> (&pieces)[kPieces]) {
    bool poisoned = false;
    MEGALOOM_UNROLL
    for (const Words<kWords>& piece : pieces) poisoned |= is_poisoned(piece);
    return poisoned;
  }

 private:
  static MEGALOOM_DEVICE u32 counter_of(const Link& link) { return load_constant<1>(&link.counter).word[0]; }

  template <int kWords>
  static MEGALOOM_DEVICE bool is_poisoned(const Words<kWords>& piece) {
    bool poisoned = false;
    MEGALOOM_UNROLL
    for (const u32 word : piece.word) poisoned |= word == kPoison;
    return poisoned;
  }

  template <int kPieces, int kWords, class Offset>
  static MEGALOOM_DEVICE void reload(const char* base, Words<kWords> (&pieces)[kPieces], Offset offset_of) {
    MEGALOOM_UNROLL
    for (int i = 0; i < kPieces; ++i) {
      if (is_poisoned(pieces[i])) pieces[i] = load_relaxed<kWords>(base + offset_of(i));
    }
  }

  /// Returns whether it had to wait.
  template <class IsPending, class Again>
  MEGALOOM_DEVICE bool poll(int operand, IsPending is_pending, Again again) {
    if (!is_polled(operand)) return false;
    Patience patience;
    for (bool waited = false;; waited = true) {
      // Lanes that left at different times would stay apart, and run all that follows once each.
      if (!any_active_lane(is_pending())) return waited;
      if (patience.exhausted(args_)) [[unlikely]] {
        record_stall(args_, slot().task, kPayloadStall, operand, 1, 0);
        return true;
      }
      again();
    }
  }

  MEGALOOM_DEVICE void await_counters(const Task& task) {
    if (task.waits == 0) return;
    MEGALOOM_NO_UNROLL
    for (int i = thread_index(); i < task.waits; i += kConsumers) {
      const Link link = args_.links[task.first_link + i];
      await_counter(args_, task, link, counter(link.counter));
    }
    sync_consumers();
    ConsumerTracer::inputs_ready();
  }

  [[nodiscard]] MEGALOOM_DEVICE const Link* group_links(const Task& task) const {
    return args_.links + task.first_link + task.waits + task.notifies + task.gates;
  }

  /// Waits for the task's own group, or for those that its tokens' keys list. The table has each one's count.
  MEGALOOM_DEVICE void await_groups(const Task& task, int end_token) {
    const BoundOperator& op = slot().op;
    if (op.group_waits == 0) return;
    for (int i = thread_index(); i < (op.has_blocks ? 1 : (end_token - token_) * op.slots); i += kConsumers) {
      const int group = op.has_blocks
                            ? block().group
                            : reinterpret_cast<const int*>(row(kGroupKeys, token_ + i / op.slots))[i % op.slots];
      for (int wait = 0; wait < op.group_waits && group >= 0; ++wait) {
        const Link link = group_links(task)[wait];
        await_counter(args_, task, {link.counter + group, link.count * prefix_sum().blocks_of(group)},
                      counter(link.counter + group));
      }
    }
    sync_consumers();
    ConsumerTracer::inputs_ready();
  }

  /// The one that this thread will notify, if any.
  [[nodiscard]] MEGALOOM_DEVICE u32* own_group_counter(const Task& task) const {
    if (thread_index() >= slot().op.group_notifies) return nullptr;
    return counter(counter_of(group_links(task)[slot().op.group_waits + thread_index()]) + block().group);
  }

  struct Gates {
    const Link* links;
    int count;
    PrefixSum table;
    int group;
  };
  [[nodiscard]] MEGALOOM_DEVICE Gates gates_of(const Task& task) const {
    return {group_links(task) - task.gates, task.gates, prefix_sum(), block().group};
  }

  /// The last warp goes first: the first one has the events to see to.
  MEGALOOM_DEVICE void arrive(const Gates& gates) const {
    MEGALOOM_NO_UNROLL
    for (int i = kConsumerWarps - 1 - thread_index() / 32; i < gates.count; i += kConsumerWarps) {
      const Link link = gates.links[i];
      const Gate gate = args_.gates[link.count];
      ReadyQueue(args_, counter(gate.queue)).arrive(gate, counter(link.counter), gates.table, gates.group);
    }
  }

  int token_ = 0;
  StageCursor stage_;
};

}  // namespace megaloom::device
