#pragma once

// What the planners of a model and of its drafter have in common: they run on one SM, with a thread per slot. All that
// they remember is in ServingState, so any bucket's kernel can take over.

#include "codegen/device/serving/admission.cuh"

namespace megaloom::device {

constexpr bool kSpeculates = kChecksDrafts || kMakesDrafts;

class SlotThreads {
 protected:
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

  /// Reads nothing that depends on the last step, so it may come before that has ended on other SMs.
  explicit MEGALOOM_DEVICE SlotThreads(const LaunchArgs& args)
      : args_(args), serving_(*args.serving), state_(*serving_.state), channel_(*serving_.channel) {
    if (has_slot()) slot_ = state_.slots[index_];
    if (kSpeculates && has_slot()) draft_ = state_.drafts[index_];
    if constexpr (kSpeculates) round_ = state_.round;
  }

  static MEGALOOM_DEVICE Scratch& memory() { return scratch<Scratch>(); }
  [[nodiscard]] MEGALOOM_DEVICE bool has_slot() const { return index_ < serving_.slots; }
  [[nodiscard]] MEGALOOM_DEVICE int budget() const { return serving_.buckets[serving_.bucket_count - 1].tokens; }

  /// One thread asks for each, so that all agree on the answers after their next barrier.
  MEGALOOM_DEVICE void look_for_trouble() const {
    if (index_ == kConsumers - 65) memory().aborted = load_relaxed<1>(&args_.alarms->aborted).word[0];
    if (index_ == kConsumers - 97) memory().is_late = is_late();
  }

  /// The last step's tokens then mean nothing, also to the launches that are queued behind this one.
  [[nodiscard]] MEGALOOM_DEVICE bool has_hung() const {
    if (kSpeculates && memory().aborted != 0 && index_ == 0) state_.round.stage = Round::kBroken;
    return memory().aborted != 0;
  }

  /// Of every slot's value: all of them, and those whose key is below this slot's.
  [[nodiscard]] MEGALOOM_DEVICE Sum add_up(int value, u32 key = 0) const {
    share(value, key);
    Sum sum;
    MEGALOOM_UNROLL_BY_4
    for (int other = 0; other < serving_.slots; ++other) {
      sum.all += memory().values[other];
      if (static_cast<int>(memory().keys[other] - key) < 0) sum.before += memory().values[other];
    }
    return sum;
  }

  MEGALOOM_DEVICE void share(int value, u32 key) const {
    sync_consumers();
    if (has_slot()) {
      memory().values[index_] = value;
      memory().keys[index_] = key;
    }
    sync_consumers();
  }

  /// Tells the host which bucket takes a step, and returns whether this kernel is that one. It is the smallest with
  /// room, unless this one has room and is no larger than a step of `spare_tokens` needs: a change costs a launch.
  [[nodiscard]] MEGALOOM_DEVICE bool takes_step(int tokens, bool has_chunks, int spare_tokens) const {
    int bucket = smallest_bucket(tokens, has_chunks);
    if (kSpeculates && spare_tokens > 0 && fits(args_.bucket, tokens, has_chunks) &&
        args_.bucket <= smallest_bucket(spare_tokens, true))
      bucket = args_.bucket;
    if (tokens > 0 && index_ == 0) channel_.wanted_buckets[kMakesDrafts ? 1 : 0] = bucket;
    return tokens > 0 && bucket == args_.bucket && !memory().is_late;
  }

  /// Once every slot has noted its rows.
  static MEGALOOM_DEVICE int owner_of(int row) {
    int owner = 0;
    while (static_cast<u32>(row - memory().rows[owner].first) >= static_cast<u32>(memory().rows[owner].count)) ++owner;
    return owner;
  }

  MEGALOOM_DEVICE void save() const {
    if (!kMakesDrafts && has_slot()) state_.slots[index_] = slot_;
    if (kSpeculates && has_slot()) state_.drafts[index_] = draft_;
    if (kSpeculates && index_ == 0) state_.round = round_;
    sync_consumers();
  }

  MEGALOOM_DEVICE void write_row(int row, int token, int owner, const Sampling& sampling) const {
    serving_.sampling[row] = sampling;
    args_.rows.token_ids[row] = token;
    args_.rows.positions[row] = sampling.position;
    args_.rows.sequences[row] = owner;
  }

  const LaunchArgs& args_;
  const Serving& serving_;
  ServingState& state_;
  Channel& channel_;
  int index_ = thread_index();
  Slot slot_ = {};
  Draft draft_ = {};
  Round round_ = {};

 private:
  [[nodiscard]] MEGALOOM_DEVICE bool is_late() const {
    if (serving_.longest_launch_ns == 0) return false;
    const u64 now = now_ns();
    if (state_.first_planned_ns == 0) state_.first_planned_ns = now;
    return now - state_.first_planned_ns > serving_.longest_launch_ns;
  }

  [[nodiscard]] MEGALOOM_DEVICE bool fits(int bucket, int tokens, bool has_chunks) const {
    return serving_.buckets[bucket].tokens >= tokens && (!has_chunks || serving_.buckets[bucket].takes_chunks != 0);
  }

  [[nodiscard]] MEGALOOM_DEVICE int smallest_bucket(int tokens, bool has_chunks) const {
    int bucket = 0;
    while (bucket + 1 < serving_.bucket_count && !fits(bucket, tokens, has_chunks)) ++bucket;
    return bucket;
  }
};

}  // namespace megaloom::device
