#pragma once

// Runs between two steps of the serving loop, on one SM, with a thread per slot. It takes up the host's new requests
// and pages, reports the last step's tokens, and lays out the next step's rows. All that it remembers is in
// ServingState, so any bucket's kernel can take over.

#include "codegen/device/serving/admission.cuh"

namespace megaloom::device {

class Planner {
 public:
  /// Reads all that does not depend on the last step, so it may come before that has ended on other SMs.
  explicit MEGALOOM_DEVICE Planner(const LaunchArgs& args)
      : args_(args),
        serving_(*args.serving),
        state_(*serving_.state),
        channel_(*serving_.channel),
        tallies_(state_.tallies) {
    if (has_slot()) {
      slot_ = state_.slots[index_];
      order_ = load_from_host(&channel_.orders[index_]);
    }
    // These can change at any moment, so one thread asks and all agree on the answer.
    if (index_ == kConsumers - 1) memory().reports_read = load_from_host(&channel_.reports_read);
    if (index_ == kConsumers - 33) memory().logprobs_read = load_from_host(&channel_.logprobs_read);
  }

  /// Returns the next step's tokens, or 0 if the host must take over.
  MEGALOOM_DEVICE int plan_step(bool may_go_on, bool may_pause = false) {
    if (index_ == kConsumers - 65) memory().aborted = load_relaxed<1>(&args_.alarms->aborted).word[0];
    if (index_ == kConsumers - 97) memory().is_late = is_late();

    const bool is_new = (order_ & Order::kTurn) != slot_.turn;
    const int pages = is_new || slot_.is_running != 0 ? static_cast<int>(order_ & Order::kPages) : slot_.pages;
    const bool has_news = add_up(is_new || pages > slot_.pages ? 1 : 0, 0).all > 0;
    if (memory().aborted != 0) return 0;  // the last step's tokens mean nothing
    if (has_news) take_news(is_new, pages);
    const bool was_running = slot_.is_running != 0;
    report((order_ & Order::kCancelled) != 0);

    const bool needs_host =
        was_running && (slot_.is_running == 0 || slot_.cached == slot_.pages * serving_.page_tokens);
    if (may_pause && add_up(needs_host ? 1 : 0, 0).all > 0) may_go_on = false;
    const bool has_room = tallies_.reports - memory().reports_read + kMaxSlots <= kReportRing &&
                          tallies_.logprobs - memory().logprobs_read + budget() <= kLogprobRing;
    const int tokens = lay_out(may_go_on && has_room && !memory().is_late);
    if (has_slot()) state_.slots[index_] = slot_;
    if (index_ == 0) state_.tallies = tallies_;
    sync_consumers();
    if (index_ == kConsumers - 1) publish_to_host(&channel_.reports_written, tallies_.reports);
    return tokens;
  }

 private:
  struct Scratch {
    int values[kMaxSlots];
    u32 keys[kMaxSlots];
    union {
      News news[kMaxSlots];
      struct {
        int first;
        int count;
      } rows[kMaxSlots];
    };
    u32 reports_read;
    u32 logprobs_read;
    u32 aborted;
    bool is_late;
  };
  struct Sum {
    int before = 0;
    int all = 0;
  };

  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }
  [[nodiscard]] MEGALOOM_DEVICE bool has_slot() const { return index_ < serving_.slots; }
  [[nodiscard]] MEGALOOM_DEVICE int budget() const { return serving_.buckets[serving_.bucket_count - 1].tokens; }

  [[nodiscard]] MEGALOOM_DEVICE bool is_late() const {
    if (serving_.longest_launch_ns == 0) return false;
    const u64 now = now_ns();
    if (state_.first_planned_ns == 0) state_.first_planned_ns = now;
    return now - state_.first_planned_ns > serving_.longest_launch_ns;
  }

  /// Of every slot's value: all of them, and those whose key is below this slot's.
  [[nodiscard]] MEGALOOM_DEVICE Sum add_up(int value, u32 key) const {
    sync_consumers();
    if (has_slot()) {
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

  MEGALOOM_DEVICE void take_news(bool is_new, int pages) {
    if (has_slot()) memory().news[index_] = {is_new ? -1 : slot_.pages, pages};
    sync_consumers();
    admit(args_, memory().news);
    if (is_new) {
      const Request& request = state_.requests[index_];
      slot_ = {.turn = slot_.turn ^ Order::kTurn, .is_running = 1, .cached = request.cached, .length = request.length};
    }
    slot_.pages = pages;
  }

  MEGALOOM_DEVICE void report(bool is_cancelled) {
    Finish finish = slot_.is_running != 0 && is_cancelled ? kCancelled : kRunning;
    int token = -1;
    if (slot_.last_row > 0 && slot_.cached == slot_.length) {
      token = slot_.last_token = serving_.next_tokens[slot_.last_row - 1];
      ++slot_.length;
      if (const Finish own = take_token(token, slot_.length); own != kRunning) finish = own;
    }
    const bool speaks = slot_.last_row > 0 || finish != kRunning;
    const Sum reports = add_up(speaks ? 1 : 0, index_);
    if (speaks) {
      channel_.reports[(tallies_.reports + reports.before) % kReportRing] = {
          static_cast<short>(index_),
          static_cast<short>(slot_.last_row - 1),
          token,
          slot_.cached,
          static_cast<unsigned short>(slot_.logprob_rows),
          static_cast<unsigned short>(finish)};
    }
    tallies_.reports += reports.all;
    slot_.last_row = slot_.logprob_rows = 0;
    if (finish != kRunning) slot_.is_running = 0;
  }

  [[nodiscard]] MEGALOOM_DEVICE Finish take_token(int token, int length) const {
    const Request& request = state_.requests[index_];
    if (token < 0) return kNoLogits;
    if (request.has_history != 0) history_of(serving_, index_)[token].uses += TokenHistory::kPerOutput;
    MEGALOOM_NO_UNROLL
    for (int i = 0; i < request.stop_count; ++i) {
      if (request.stops[i] == token) return kStopped;
    }
    return length == request.most_length ? kLengthReached : kRunning;
  }

  /// Every decoding sequence that has a page for its token gets a row. Prompts share what is left, oldest first.
  MEGALOOM_DEVICE int lay_out(bool may_go_on) {
    const Request& request = state_.requests[has_slot() ? index_ : 0];
    const int left = slot_.is_running == 0 ? 0 : least(slot_.length, slot_.pages * serving_.page_tokens) - slot_.cached;
    const int wanted = least(left, serving_.buckets[serving_.bucket_count - 1].takes_chunks != 0 ? budget() : 1);
    const Sum singles = add_up(wanted == 1 ? 1 : 0, index_);
    const Sum chunks = add_up(wanted > 1 ? wanted : 0, request.arrival);
    const int first_row = wanted == 1 ? singles.before : singles.all + chunks.before;
    const int rows = greatest(least(wanted, budget() - first_row), 0);
    const int tokens = least(singles.all + chunks.all, budget());

    int bucket = 0;
    while (bucket + 1 < serving_.bucket_count && (serving_.buckets[bucket].tokens < tokens ||
                                                  (chunks.all > 0 && serving_.buckets[bucket].takes_chunks == 0))) {
      ++bucket;
    }
    if (tokens > 0 && index_ == 0) channel_.wanted_bucket = bucket;
    if (!may_go_on || bucket != args_.bucket) return 0;

    slot_.logprob_rows = greatest(least(slot_.cached + rows - request.first_scored, rows), 0);
    const Sum logprobs = add_up(slot_.logprob_rows, index_);
    slot_.first_logprobs = tallies_.logprobs + logprobs.before;
    tallies_.logprobs += logprobs.all;
    slot_.cached += rows;
    slot_.last_row = rows > 0 ? first_row + rows : 0;
    if (has_slot()) {
      memory().rows[index_] = {first_row, rows};
      state_.slots[index_] = slot_;
    }
    sync_consumers();
    MEGALOOM_NO_UNROLL
    for (int row = index_; row < tokens; row += kConsumers) write_row(row);
    sync_consumers();
    return tokens;
  }

  MEGALOOM_DEVICE void write_row(int row) const {
    int owner = 0;
    while (static_cast<u32>(row - memory().rows[owner].first) >= static_cast<u32>(memory().rows[owner].count)) ++owner;
    const Slot& slot = state_.slots[owner];
    const Request& request = state_.requests[owner];
    const int later_rows = slot.last_row - 1 - row;
    const int position = slot.cached - 1 - later_rows;
    const bool draws = position + 1 == slot.length;
    const bool is_scored = later_rows < slot.logprob_rows;
    const u32* known = tokens_of(serving_, owner) + position;

    Sampling sampling = draws ? request.sampling : Sampling{};
    sampling.position = position;
    sampling.follower = draws ? -1 : (is_scored ? static_cast<int>(load_from_host(known + 1)) : Sampling::kUnwanted);
    sampling.slot = static_cast<short>(is_scored || request.has_history != 0 || request.min_p > 0 ? owner : -1);
    sampling.logprobs =
        static_cast<short>(is_scored ? (slot.first_logprobs + slot.logprob_rows - 1 - later_rows) % kLogprobRing : ~0U);
    serving_.sampling[row] = sampling;
    args_.rows.token_ids[row] = position < request.length ? static_cast<int>(load_from_host(known)) : slot.last_token;
    args_.rows.positions[row] = position;
    args_.rows.sequences[row] = owner;
  }

  const LaunchArgs& args_;
  const Serving& serving_;
  ServingState& state_;
  Channel& channel_;
  int index_ = thread_index();
  Tallies tallies_;
  Slot slot_ = {};
  u32 order_ = 0;
};

/// A launch of the planner alone, for kernels whose steps the host launches: those with ranks, and launch=graph.
MEGALOOM_DEVICE void run_planner(const LaunchArgs& args) {
  if (thread_index() >= kConsumers) return;
  const int tokens = Planner(args).plan_step(args.most_steps > 0);
  if (thread_index() == 0) args.serving->channel->planned_tokens = tokens;
}

}  // namespace megaloom::device
