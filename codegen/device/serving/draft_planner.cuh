#pragma once

// Runs between two steps of a drafter's kernel, until every sequence has the drafts that the model's planner wanted.
// The drafter has pools of its own behind the model's page table, and writes its rows over the model's last ones.
//
// A smaller model first catches up on the tokens that it has not seen. A head pairs each position's features with the
// next token, so its first step has the very rows of the model's last. Each later one goes on from its own hidden
// state.

#include "codegen/device/serving/drafts.cuh"
#include "codegen/device/serving/slots.cuh"

namespace megaloom::device {

class DraftPlanner : SlotThreads {
 public:
  explicit MEGALOOM_DEVICE DraftPlanner(const LaunchArgs& args) : SlotThreads(args) {}

  /// Returns the next step's tokens, or 0 if the host or another kernel must take over.
  MEGALOOM_DEVICE int plan_step(bool may_go_on, bool /*may_pause*/) {
    look_for_trouble();
    sync_consumers();
    if (has_hung() || (round_.stage != Round::kDraftsWanted && round_.stage != Round::kDrafting)) return 0;
    if (draft_.is_due != 0) take_draft();
    const int tokens = lay_out(may_go_on);
    save();
    return tokens;
  }

 private:
  [[nodiscard]] MEGALOOM_DEVICE const Speculation& speculation() const { return serving_.speculation; }
  [[nodiscard]] MEGALOOM_DEVICE bool is_head() const { return speculation().drafter == kFeatureHead; }

  MEGALOOM_DEVICE void take_draft() {
    const int token = serving_.next_tokens[draft_.row - 1];
    const int* map = speculation().token_map;
    draft_.is_due = 0;
    // A drafter with no logits is simply wrong, and is soon asked no more.
    known_tokens(serving_, index_)[slot_.length + draft_.count++] =
        token < 0 ? 0 : (map != nullptr ? map[token] : token);
  }

  MEGALOOM_DEVICE int lay_out(bool may_go_on) {
    const bool repeats_rows = is_head() && round_.stage == Round::kDraftsWanted;
    const int known = slot_.length + draft_.count;
    const int first_position = is_head() ? known - 2 : draft_.cached;
    const int left = draft_.count >= draft_.wanted ? 0 : (is_head() ? 1 : known - first_position);
    const Sum wanted = add_up(least(left, budget()), index_);
    const int tokens = repeats_rows ? round_.tokens : least(wanted.all, budget());
    if (tokens == 0) {
      round_.stage = Round::kDrafted;
      if (index_ == 0) channel_.wants_drafter = 0;
    }
    if (!takes_step(tokens, true, round_.most_tokens) || !may_go_on) return 0;

    const int rows = greatest(least(left, budget() - wanted.before), 0);
    if (has_slot()) memory().rows[index_] = {wanted.before, rows};
    share(draft_.row - 1, 0);
    if (is_head()) write_hidden_states(tokens, repeats_rows);
    round_.stage = Round::kDrafting;
    draft_.is_due = left > 0 && rows == left ? 1 : 0;
    if (!repeats_rows && rows > 0) {
      draft_.cached = first_position + rows;
      draft_.row = wanted.before + rows;
    }
    save();
    MEGALOOM_NO_UNROLL
    for (int row = index_; row < tokens; row += kConsumers) describe_row(row, repeats_rows);
    return tokens;
  }

  /// A row has either the model's features or the head's own last state, and zeros for the other.
  MEGALOOM_DEVICE void write_hidden_states(int tokens, bool has_features) const {
    const Speculation& head = speculation();
    MEGALOOM_NO_UNROLL
    for (int row = 0; row < least(tokens, kMostChecked / 2); ++row) {  // no more sequences than that can draft
      const char* own = has_features ? nullptr : head.hidden + memory().values[owner_of(row)] * head.hidden_bytes;
      copy_or_clear(head.carried + row * head.hidden_bytes, own, head.hidden_bytes);
      if (!has_features) copy_or_clear(head.features + row * head.feature_bytes, nullptr, head.feature_bytes);
    }
  }

  MEGALOOM_DEVICE void copy_or_clear(char* destination, const char* source, int bytes) const {
    MEGALOOM_NO_UNROLL
    for (int at = 16 * index_; at < bytes; at += 16 * kConsumers)
      store_relaxed<4>(destination + at, source != nullptr ? load_relaxed<4>(source + at) : Words<4>{});
  }

  MEGALOOM_DEVICE void describe_row(int row, bool is_repeated) const {
    const int owner = is_repeated ? args_.rows.sequences[row] : owner_of(row);
    const Draft& draft = state_.drafts[owner];
    const int position = is_repeated ? args_.rows.positions[row] : draft.cached - (draft.row - row);
    const bool draws = draft.is_due != 0 && row + 1 == draft.row;

    // With the request's own noise, a similar model draws the same token. A head's tokens have other numbers.
    Sampling sampling = draws && !is_head() ? state_.requests[owner].sampling : Sampling{};
    sampling.position = position;
    sampling.follower = draws ? -1 : Sampling::kUnwanted;
    sampling.slot = sampling.logprobs = -1;
    // The rows of rejected drafts have no next token. What they leave in the pools is overwritten before it is read.
    const int last = state_.slots[owner].length + draft.count - 1;
    write_row(row, known_tokens(serving_, owner)[least(position + (is_head() ? 1 : 0), last)], owner, sampling);
  }
};

}  // namespace megaloom::device
