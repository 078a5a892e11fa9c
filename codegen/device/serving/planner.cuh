#pragma once

// The task at the start of each step of the serving loop, run by the first worker with a thread per slot. It hands the
// last step's tokens to the host, retires and admits requests, assigns KV pages, and lays out the next step's rows. All
// that it remembers is in ServingState, so any bucket's kernel can take over.

#include "codegen/device/runtime/waits.cuh"
#include "manifest/serving_abi.h"

namespace megaloom::device {

class Scheduler {
 public:
  explicit MEGALOOM_DEVICE Scheduler(const LaunchArgs& args)
      : args_(args), serving_(*args.serving), state_(*serving_.state), host_(*serving_.host), index_(thread_index()) {}

  /// Returns the next step's tokens, or 0 if the host must take over.
  MEGALOOM_DEVICE int plan_step(u32 step) {
    Slot slot = index_ < serving_.slots ? state_.slots[index_] : Slot{};
    Tallies tallies = state_.tallies;
    // The host's side is a bus away, so one thread asks and all agree on the answer.
    if (index_ == kConsumers - 1) memory().submitted = load_from_host(&host_.submitted);
    if (index_ == kConsumers - 33) memory().delivered = load_from_host(&host_.delivered);
    retire(slot, tallies);
    admit(slot, tallies);
    const bool may_go_on = step <= args_.most_steps && load_relaxed<1>(args_.aborted).word[0] == 0 &&
                           tallies.produced - memory().delivered + kMaxSlots <= kOutputRing;
    const int tokens = lay_out(slot, may_go_on);
    if (index_ < serving_.slots) state_.slots[index_] = slot;
    if (index_ == 0) state_.tallies = tallies;
    sync_consumers();
    if (index_ == kConsumers - 1) publish_to_host(&host_.produced, tallies.produced);
    return tokens;
  }

 private:
  struct Scratch {
    int values[kMaxSlots];
    u32 keys[kMaxSlots];
    int first_rows[kMaxSlots];
    int rows[kMaxSlots];
    u32 submitted;
    u32 delivered;
  };
  struct Sum {
    int before = 0;
    int all = 0;
  };

  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }

  /// Of every slot's value: all of them, and those whose key is below this slot's.
  [[nodiscard]] MEGALOOM_DEVICE Sum add_up(int value, u32 key) const {
    sync_consumers();
    if (index_ < serving_.slots) {
      memory().values[index_] = value;
      memory().keys[index_] = key;
    }
    sync_consumers();
    Sum sum;
    MEGALOOM_UNROLL_BY_4
    for (int other = 0; other < serving_.slots; ++other) {
      sum.all += memory().values[other];
      if (static_cast<int>(memory().keys[other] - key) < 0) sum.before += memory().values[other];
    }
    return sum;
  }

  [[nodiscard]] MEGALOOM_DEVICE int* pages_of_slot() const {
    return serving_.page_table + index_ * args_.page_table_stride;
  }

  MEGALOOM_DEVICE void retire(Slot& slot, Tallies& tallies) const {
    Output output = {slot.entry, -1, -1, kRunning};
    if (slot.in_use != 0 && slot.row >= 0) {
      output = {slot.entry, serving_.next_tokens[slot.row], slot.row, kRunning};
      slot.last_token = output.token;
      slot.row = -1;
      if (slot.position + 1 == slot.request.most_length) output.finish = kLengthReached;
      if (output.token < 0) output.finish = kNoLogits;
      MEGALOOM_NO_UNROLL
      for (int i = 0; i < serving_.stop_count && output.token >= 0; ++i) {
        if (slot.request.ignores_stops == 0 && serving_.stop_tokens[i] == output.token) output.finish = kStopped;
      }
    }
    if (slot.in_use != 0 && output.finish == kRunning && load_from_host(&host_.cancelled[slot.entry]) != 0) {
      output.finish = kCancelled;
    }
    const bool ends = output.finish != kRunning;
    const bool speaks = ends || output.token >= 0;
    const Sum outputs = add_up(speaks ? 1 : 0, index_);
    if (speaks) host_.outputs[(tallies.produced + outputs.before) % kOutputRing] = output;
    tallies.produced += outputs.all;

    const Sum freed = add_up(ends ? slot.pages : 0, index_);
    MEGALOOM_UNROLL_BY_4
    for (int page = 0; ends && page < slot.pages; ++page) {
      serving_.free_pages[tallies.free_pages + freed.before + page] = pages_of_slot()[page];
    }
    tallies.free_pages += freed.all;
    if (ends) slot = {};
  }

  /// First come, first served. A request gets all the pages that it can ever need, so none is evicted later.
  MEGALOOM_DEVICE void admit(Slot& slot, Tallies& tallies) const {
    const u32 waiting = memory().submitted - tallies.admitted;
    if (waiting == 0) return;
    const bool vacant = index_ < serving_.slots && slot.in_use == 0;
    const u32 turn = add_up(vacant ? 1 : 0, index_).before;
    const bool applies = vacant && turn < waiting;
    Slot candidate = {};
    if (applies) {
      candidate = {.in_use = 1, .arrival = tallies.admitted + turn, .row = -1};
      candidate.entry = load_from_host(&host_.queue[candidate.arrival % kEntries]);
      candidate.request = host_.requests[candidate.entry];
      // One that was cancelled while it waited takes no pages and no rows, and retires with the next step.
      const bool cancelled = load_from_host(&host_.cancelled[candidate.entry]) != 0;
      candidate.pages = cancelled ? 0 : ceil_div(candidate.request.most_length - 1, serving_.page_tokens);
    }
    const int taken = add_up(candidate.pages, index_).before + candidate.pages;
    const bool fits = applies && taken <= tallies.free_pages;
    if (fits) {
      slot = candidate;
      MEGALOOM_UNROLL_BY_4
      for (int page = 0; page < slot.pages; ++page)
        pages_of_slot()[page] = serving_.free_pages[tallies.free_pages - taken + page];
    }
    tallies.free_pages -= add_up(fits ? slot.pages : 0, index_).all;
    tallies.admitted += add_up(fits ? 1 : 0, index_).all;
  }

  /// Every decoding sequence gets a row. Prompts share what is left, oldest first.
  MEGALOOM_DEVICE int lay_out(Slot& slot, bool may_go_on) const {
    const int budget = serving_.buckets[serving_.bucket_count - 1].tokens;
    const int left = slot.pages == 0 ? 0 : greatest(slot.request.prompt_length - slot.position, 1);
    const Sum singles = add_up(left == 1 ? 1 : 0, index_);
    const Sum chunks = add_up(left > 1 ? least(left, budget) : 0, slot.arrival);
    const int first_row = left == 1 ? singles.before : singles.all + chunks.before;
    const int rows = greatest(least(left, budget - first_row), 0);
    const int tokens = least(singles.all + chunks.all, budget);

    int bucket = 0;
    while (bucket + 1 < serving_.bucket_count && (serving_.buckets[bucket].tokens < tokens ||
                                                  (chunks.all > 0 && serving_.buckets[bucket].takes_chunks == 0))) {
      ++bucket;
    }
    if (tokens > 0 && index_ == 0) host_.wanted_bucket = bucket;
    // Threads may have read the abort flag at different moments, so the first slot's view counts.
    if (add_up(index_ == 0 && may_go_on ? 1 : 0, 0).all == 0 || bucket != serving_.bucket) return 0;

    if (index_ < serving_.slots) {
      memory().first_rows[index_] = first_row;
      memory().rows[index_] = rows;
      state_.slots[index_] = slot;
    }
    sync_consumers();
    MEGALOOM_NO_UNROLL
    for (int row = index_; row < tokens; row += kConsumers) write_row(row);
    sync_consumers();
    slot.position += rows;
    if (rows > 0 && rows == left) slot.row = first_row + rows - 1;
    return tokens;
  }

  MEGALOOM_DEVICE void write_row(int row) const {
    int owner = 0;
    while (static_cast<u32>(row - memory().first_rows[owner]) >= static_cast<u32>(memory().rows[owner])) ++owner;
    const Slot& slot = state_.slots[owner];
    const int position = slot.position + row - memory().first_rows[owner];
    const u32* prompt = serving_.prompts + static_cast<u64>(slot.entry) * serving_.prompt_stride;
    serving_.token_ids[row] =
        position < slot.request.prompt_length ? static_cast<int>(load_from_host(prompt + position)) : slot.last_token;
    serving_.positions[row] = position;
    serving_.sequences[row] = owner;
    serving_.sampling[row] = slot.request.sampling;
    serving_.sampling[row].position = position;
  }

  const LaunchArgs& args_;
  const Serving& serving_;
  ServingState& state_;
  HostQueue& host_;
  int index_;
};

}  // namespace megaloom::device
