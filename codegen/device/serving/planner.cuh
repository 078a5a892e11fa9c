#pragma once

// Runs between two steps of the serving loop. It takes up the host's new requests and pages, reports the last step's
// tokens, and lays out the next step's rows.
//
// A sequence's drafts are further rows, each of which draws as it would without them. They count for as long as each
// draw equals the next draft, so the tokens are always the model's own.

#include "codegen/device/serving/drafts.cuh"
#include "codegen/device/serving/slots.cuh"

namespace megaloom::device {

class Planner : SlotThreads {
 public:
  explicit MEGALOOM_DEVICE Planner(const LaunchArgs& args) : SlotThreads(args), tallies_(state_.tallies) {
    if (has_slot()) order_ = load_from_host(&channel_.orders[index_]);
    // These can change at any moment, so one thread asks and all agree on the answer.
    if (index_ == kConsumers - 1) memory().reports_read = load_from_host(&channel_.reports_read);
    if (index_ == kConsumers - 33) memory().logprobs_read = load_from_host(&channel_.logprobs_read);
  }

  /// Returns the next step's tokens, or 0 if the host or another kernel must take over.
  MEGALOOM_DEVICE int plan_step(bool may_go_on, bool may_pause = false) {
    look_for_trouble();
    const bool is_new = (order_ & Order::kTurn) != slot_.turn;
    const int pages = is_new || slot_.is_running != 0 ? static_cast<int>(order_ & Order::kPages) : slot_.pages;
    const bool has_news = add_up(is_new || pages > slot_.pages ? 1 : 0).all > 0;
    if (has_hung() || (round_.stage != Round::kChecked && round_.stage != Round::kDrafted)) return 0;
    if (has_news) take_news(is_new, pages);

    const bool was_running = slot_.is_running != 0;
    report((order_ & Order::kCancelled) != 0);
    const bool needs_host = was_running && (slot_.is_running == 0 || slot_.cached == paged_positions());
    if (may_pause && add_up(needs_host ? 1 : 0).all > 0) may_go_on = false;
    const bool has_room = tallies_.reports - memory().reports_read + kMaxSlots + kMostChecked <= kReportRing &&
                          tallies_.logprobs - memory().logprobs_read + budget() <= kLogprobRing;
    const int tokens = lay_out(may_go_on && has_room);

    if (index_ == 0) state_.tallies = tallies_;
    save();
    if (index_ == kConsumers - 1) publish_to_host(&channel_.reports_written, tallies_.reports);
    return tokens;
  }

 private:
  static constexpr int kPatientSteps = 8;  // without drafts, in a kernel that has room for them

  [[nodiscard]] MEGALOOM_DEVICE const Request& request() const { return state_.requests[has_slot() ? index_ : 0]; }
  [[nodiscard]] MEGALOOM_DEVICE int paged_positions() const { return slot_.pages * serving_.page_tokens; }
  [[nodiscard]] MEGALOOM_DEVICE int* known() const { return known_tokens(serving_, index_); }

  MEGALOOM_DEVICE void take_news(bool is_new, int pages) {
    if (has_slot()) memory().news[index_] = {is_new ? -1 : slot_.pages, pages};
    sync_consumers();
    admit(args_, memory().news);
    if (is_new) {
      slot_ = {
          .turn = slot_.turn ^ Order::kTurn, .is_running = 1, .cached = request().cached, .length = request().length};
      draft_ = DraftPolicy::of_new_request();
    }
    slot_.pages = pages;
  }

  MEGALOOM_DEVICE void report(bool is_cancelled) {
    const int drafts = kChecksDrafts && slot_.last_row > 0 ? draft_.count : 0;
    const int first_row = slot_.last_row - 1 - drafts;
    Finish finish = kRunning;
    const int drawn =
        slot_.last_row > 0 && slot_.cached == slot_.length + drafts ? take_tokens(first_row, drafts, finish) : 0;
    if (finish == kRunning && slot_.is_running != 0 && is_cancelled) finish = kCancelled;

    const int count = slot_.last_row > 0 || finish != kRunning ? greatest(drawn, 1) : 0;
    const Sum reports = add_up(count, index_);
    MEGALOOM_NO_UNROLL
    for (int i = 0; i < count; ++i) {
      const int later = count - 1 - i;
      channel_.reports[(tallies_.reports + reports.before + i) % kReportRing] = {
          static_cast<short>(index_),
          static_cast<short>(first_row + i),
          drawn == 0 ? -1 : (later == 0 ? slot_.last_token : serving_.next_tokens[first_row + i]),
          slot_.cached - later,
          static_cast<unsigned short>(greatest(slot_.logprob_rows - drafts, 0)),
          static_cast<unsigned char>(later == 0 ? finish : kRunning),
          static_cast<unsigned char>(later == 0 ? drafts : 0),
          static_cast<unsigned char>(later == 0 ? drafts - i : 0)};
      if constexpr (!kChecksDrafts) break;
    }
    tallies_.reports += reports.all;
    slot_.last_row = slot_.logprob_rows = 0;
    if (finish != kRunning) slot_.is_running = 0;
  }

  /// Returns how many.
  MEGALOOM_DEVICE int take_tokens(int first_row, int drafts, Finish& finish) {
    mark_drafts(drafts);
    int drawn = 0;
    for (bool goes_on = true; goes_on; ++slot_.length) {
      slot_.last_token = serving_.next_tokens[first_row + drawn++];
      finish = take_token(slot_.last_token, slot_.length + 1);
      goes_on = kChecksDrafts && finish == kRunning && drawn <= drafts && known()[slot_.length] == slot_.last_token;
      if constexpr (kChecksDrafts) known()[slot_.length] = greatest(slot_.last_token, 0);
    }
    slot_.cached = slot_.length - 1;
    draft_.cached = least(draft_.cached, slot_.cached);
    draft_.row = first_row + drawn;
    if constexpr (kChecksDrafts) DraftPolicy::learn(draft_, drafts, drawn - 1);
    return drawn;
  }

  [[nodiscard]] MEGALOOM_DEVICE Finish take_token(int token, int length) const {
    if (token < 0) return kNoLogits;
    if (request().has_history != 0) history_of(serving_, index_)[token].uses += TokenHistory::kPerOutput;
    MEGALOOM_NO_UNROLL
    for (int i = 0; i < request().stop_count; ++i) {
      if (request().stops[i] == token) return kStopped;
    }
    return length == request().most_length ? kLengthReached : kRunning;
  }

  /// For the penalties of the rows that follow them. A second call undoes the first.
  MEGALOOM_DEVICE void mark_drafts(int drafts) const {
    MEGALOOM_NO_UNROLL
    for (int i = 0; i < drafts && request().has_history != 0; ++i)
      history_of(serving_, index_)[known()[slot_.length + i]].uses ^= TokenHistory::kFirstDraft << i;
  }

  /// Decides on each slot's drafts. Returns whether they are there, and not yet to be made by the drafter's kernel.
  MEGALOOM_DEVICE bool begin_round(bool decodes, bool has_prompts) {
    const Speculation& speculation = serving_.speculation;
    const int sequences = add_up(decodes ? 1 : 0).all;
    const int rows = has_prompts || sequences == 0
                         ? 1
                         : least(least(kMostChecked, budget()) / sequences, speculation.most_drafts + 1);
    const int room = least(rows - 1, least(request().most_length - 1, paged_positions()) - slot_.length);
    draft_.wanted = decodes && draft_.row > 0
                        ? greatest(least(room, DraftPolicy::worthwhile(draft_.acceptance, speculation, sequences)), 0)
                        : 0;
    if (decodes && draft_.wanted == 0) DraftPolicy::sit_out(draft_, speculation, sequences, budget());
    draft_.count = 0;
    round_.most_tokens = rows > 1 ? sequences * rows : 0;

    // A head must see a prompt's features now, or never.
    const bool reads_prompts = speculation.drafter == kFeatureHead && round_.had_prompts != 0 && slot_.is_running != 0;
    const bool is_wanted = add_up(draft_.wanted > 0 || reads_prompts ? 1 : 0).all > 0;
    if (is_wanted && speculation.drafter == kLookup) look_up();
    round_.stage = is_wanted && speculation.drafter != kLookup ? Round::kDraftsWanted : Round::kDrafted;
    if (index_ == 0 && round_.stage == Round::kDraftsWanted) channel_.wants_drafter = 1;
    return round_.stage == Round::kDrafted;
  }

  MEGALOOM_DEVICE void look_up() {
    share(draft_.wanted, slot_.length);
    MEGALOOM_NO_UNROLL
    for (int slot = index_ / 32; slot < serving_.slots; slot += kConsumerWarps) {
      const int wanted = memory().values[slot];
      if (wanted == 0) continue;
      const int count = look_up_drafts(known_tokens(serving_, slot), static_cast<int>(memory().keys[slot]), wanted);
      if (index_ % 32 == 0) memory().values[slot] = count;
    }
    sync_consumers();
    if (has_slot()) draft_.count = memory().values[index_];
  }

  /// Every decoding sequence that has a page for its token gets a row, and one for each draft. Prompts share what is
  /// left, oldest first.
  MEGALOOM_DEVICE int lay_out(bool may_go_on) {
    const int left = slot_.is_running == 0 ? 0 : least(slot_.length, paged_positions()) - slot_.cached;
    const int wanted = least(left, serving_.buckets[serving_.bucket_count - 1].takes_chunks != 0 ? budget() : 1);
    const Sum chunks = add_up(wanted > 1 ? wanted : 0, request().arrival);
    if (kChecksDrafts && round_.stage == Round::kChecked && !begin_round(wanted == 1, chunks.all > 0)) return 0;
    const int drafts = kChecksDrafts && wanted == 1 ? draft_.count : 0;
    const bool has_drafts = kChecksDrafts && add_up(drafts).all > 0;
    const Sum singles = add_up(wanted == 1 ? 1 + drafts : 0, index_);
    const int first_row = wanted == 1 ? singles.before : singles.all + chunks.before;
    const int rows = greatest(least(wanted + drafts, budget() - first_row), 0);
    const int tokens = least(singles.all + chunks.all, budget());
    const int spare_tokens = has_drafts || round_.plain_steps < kPatientSteps ? round_.most_tokens : 0;
    if (!takes_step(tokens, chunks.all > 0 || has_drafts, spare_tokens) || !may_go_on) return 0;

    slot_.logprob_rows = greatest(least(slot_.cached + rows - request().first_scored, rows), 0);
    const Sum logprobs = add_up(slot_.logprob_rows, index_);
    slot_.first_logprobs = tallies_.logprobs + logprobs.before;
    tallies_.logprobs += logprobs.all;
    slot_.cached += rows;
    slot_.last_row = rows > 0 ? first_row + rows : 0;
    if constexpr (kChecksDrafts) {
      draft_.count = greatest(least(drafts, rows - 1), 0);
      draft_.row = 0;
      mark_drafts(draft_.count);
      round_ = {Round::kChecked, 0, tokens, chunks.all, has_drafts ? 0 : least(round_.plain_steps + 1, kPatientSteps)};
    }
    if (has_slot()) memory().rows[index_] = {first_row, rows};
    save();
    MEGALOOM_NO_UNROLL
    for (int row = index_; row < tokens; row += kConsumers) describe_row(row);
    sync_consumers();
    return tokens;
  }

  MEGALOOM_DEVICE void describe_row(int row) const {
    const int owner = owner_of(row);
    const Slot& slot = state_.slots[owner];
    const Request& request = state_.requests[owner];
    const int later_rows = slot.last_row - 1 - row;
    const int position = slot.cached - 1 - later_rows;
    const bool draws = position + 1 >= slot.length;
    const bool is_scored = later_rows < slot.logprob_rows;
    const u32* given = tokens_of(serving_, owner) + position;

    Sampling sampling = draws ? request.sampling : Sampling{};
    sampling.position = position;
    sampling.follower = draws ? -1 : (is_scored ? static_cast<int>(load_from_host(given + 1)) : Sampling::kUnwanted);
    sampling.slot = static_cast<short>(is_scored || request.has_history != 0 || request.min_p > 0 ? owner : -1);
    sampling.logprobs =
        static_cast<short>(is_scored ? (slot.first_logprobs + slot.logprob_rows - 1 - later_rows) % kLogprobRing : ~0U);
    if constexpr (kChecksDrafts) {
      write_row(row, known_tokens(serving_, owner)[position], owner, sampling);
    } else {
      write_row(row, position < request.length ? static_cast<int>(load_from_host(given)) : slot.last_token, owner,
                sampling);
    }
  }

  Tallies tallies_;
  u32 order_ = 0;
};

/// A launch of the planner alone, for kernels whose steps the host launches: those with ranks, and launch=graph.
MEGALOOM_DEVICE void run_planner(const LaunchArgs& args) {
  if (thread_index() >= kConsumers) return;
  const int tokens = Planner(args).plan_step(args.most_steps > 0);
  if (thread_index() == 0) args.serving->channel->planned_tokens = tokens;
}

}  // namespace megaloom::device
