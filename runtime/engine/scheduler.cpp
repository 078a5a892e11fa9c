#include "runtime/engine/scheduler.h"

#include <algorithm>
#include <climits>
#include <utility>

namespace megaloom::runtime {
namespace {

int first_scored_of(const Request& request) {
  if (request.logprobs == Request::Logprobs::kNone) return INT_MAX;
  return request.logprobs == Request::Logprobs::kOfOutput ? static_cast<int>(request.prompt.size()) - 1 : 0;
}

/// All but what changes with each admission.
abi::Request record_of(const Request& request) {
  const abi::Penalties penalties = {request.repetition_penalty.value_or(1), request.presence_penalty,
                                    request.frequency_penalty};
  const bool is_penalized = penalties.repetition != 1 || penalties.presence != 0 || penalties.frequency != 0;
  abi::Request record = {.sampling = request.sampling,
                         .penalties = penalties,
                         .min_p = request.min_p,
                         .has_history = is_penalized || !request.logit_bias.empty() ? 1 : 0,
                         .bias_count = static_cast<int>(request.logit_bias.size()),
                         .prompt_length = static_cast<int>(request.prompt.size()),
                         .most_length = static_cast<int>(request.positions()) + 1,
                         .top_logprobs = request.top_logprobs,
                         .stop_count = static_cast<int>(request.stop_tokens.size())};
  std::ranges::copy(request.stop_tokens, record.stops);
  return record;
}

}  // namespace

RequestId Scheduler::add(Request request) {
  Sequence& sequence = waiting_[next_id_] = {.tokens = request.prompt, .first_scored = first_scored_of(request)};
  sequence.request = std::move(request);
  has_changed_ = true;
  return next_id_++;
}

void Scheduler::cancel(RequestId id, Loop* loop) {
  if (waiting_.contains(id)) return end(waiting_.extract(id), abi::kCancelled);
  if (!running_.contains(id)) return;
  Sequence& sequence = running_.at(id);
  sequence.is_leaving = sequence.is_cancelled = true;
  loop->cancel(sequence.slot);
}

void Scheduler::read_reports(Loop& loop) {
  loop.read_reports(
      [this](const abi::Report& report, std::span<const abi::Logprobs> logprobs) { read(report, logprobs); });
}

void Scheduler::read(const abi::Report& report, std::span<const abi::Logprobs> logprobs) {
  const auto found = running_.find(slots_.at(report.slot).value_or(-1));
  const RequestId id = found->first;
  Sequence& sequence = found->second;
  const auto finish = static_cast<abi::Finish>(report.finish);
  const bool is_preempted = finish == abi::kCancelled && !sequence.is_cancelled;
  const auto tell = [&](int position, const abi::Logprobs* own) -> Event& {
    return events_.emplace_back(Event{.request = id,
                                      .token = sequence.tokens[position],
                                      .position = position,
                                      .is_prompt = position < std::ssize(sequence.request.prompt),
                                      .cached_tokens = sequence.cached_tokens,
                                      .logprobs = own != nullptr ? std::optional(*own) : std::nullopt,
                                      .top_logprobs = sequence.request.top_logprobs});
  };
  has_changed_ = true;
  ++reports_;
  totals_.drafted_tokens += report.drafts;
  totals_.accepted_tokens += report.drafts - report.unused_rows;
  if (sequence.request.shares_prefix) pages_.remember(sequence.lease, std::span(sequence.tokens).first(report.cached));
  pages_.slide(sequence.lease, sequence.computed = report.cached);
  for (; !logprobs.empty() && sequence.first_scored + 1 < std::ssize(sequence.tokens); logprobs = logprobs.subspan(1))
    tell(++sequence.first_scored, logprobs.data());
  if (report.token >= 0) {
    sequence.tokens.push_back(report.token);
    sequence.first_scored += static_cast<int>(logprobs.size());
    tell(report.cached, logprobs.empty() ? nullptr : logprobs.data()).row = report.row;
  }
  if (is_preempted) {
    sequence.is_leaving = false;
    waiting_.insert(vacate(found));
    ++totals_.preemptions;
  } else if (finish != abi::kRunning) {
    end(vacate(found), finish);
  }
}

void Scheduler::assign(Loop& loop) {
  if (!std::exchange(has_changed_, false)) return;
  const bool has_enough = std::ranges::all_of(running_, [this](auto& one) { return grow(one.second, false); });
  if (!has_enough) preempt_newest(loop);
  for (auto& [id, sequence] : running_) {
    if (has_enough) grow(sequence, true);
    loop.extend(sequence.slot, sequence.lease);
  }
  while (has_enough && !waiting_.empty() && admit_oldest(loop)) {
  }
}

bool Scheduler::grow(Sequence& sequence, bool looks_ahead) {
  const std::int64_t positions = std::ssize(sequence.tokens) + (looks_ahead ? kLookahead : 0);
  return sequence.is_leaving ||
         pages_.grow(sequence.lease, std::min(positions, sequence.request.positions()),
                     sequence.computed + (looks_ahead ? window_lead(step_tokens_) : step_tokens_));
}

bool Scheduler::admit_oldest(Loop& loop) {
  const auto slot = std::ranges::find(slots_, false, &std::optional<RequestId>::has_value);
  if (slot == slots_.end()) return false;
  auto& [id, sequence] = *waiting_.begin();
  const auto length = static_cast<int>(sequence.tokens.size());
  // The last token must be computed for its logits, and so must those whose log-probabilities are wanted.
  if (sequence.request.shares_prefix)
    sequence.lease = pages_.share(std::span(sequence.tokens).first(std::min(length - 1, sequence.first_scored)));
  const int cached = sequence.computed = sequence.lease.known_pages * pages_.page_tokens();
  if (!grow(sequence, true)) {
    pages_.release(sequence.lease);
    return false;
  }
  if (sequence.cached_tokens < 0) totals_.cached_tokens += sequence.cached_tokens = cached;
  *slot = id;
  sequence.slot = static_cast<int>(slot - slots_.begin());
  abi::Request record = record_of(sequence.request);
  std::tie(record.arrival, record.length, record.cached, record.first_scored) =
      std::tuple(id, length, cached, sequence.first_scored);
  loop.place(sequence.slot, record, sequence.tokens, sequence.request.logit_bias, sequence.lease);
  running_.insert(waiting_.extract(waiting_.begin()));
  return true;
}

/// Its pages are free once the device has reported its end.
void Scheduler::preempt_newest(Loop& loop) {
  if (std::ranges::any_of(running_, [](const auto& one) { return one.second.is_leaving; })) return;
  Sequence& newest = running_.rbegin()->second;
  newest.is_leaving = true;
  loop.cancel(newest.slot);
}

Scheduler::Sequences::node_type Scheduler::vacate(Sequences::iterator sequence) {
  slots_[sequence->second.slot].reset();
  pages_.release(sequence->second.lease);
  return running_.extract(sequence);
}

void Scheduler::end(const Sequences::node_type& sequence, abi::Finish finish) {
  const Sequence& own = sequence.mapped();
  has_changed_ = true;
  if (finish != abi::kStopped && finish != abi::kLengthReached) {
    events_.push_back({.request = sequence.key(),
                       .position = static_cast<int>(own.tokens.size()),
                       .cached_tokens = std::max(own.cached_tokens, 0)});
  }
  events_.back().finish = finish;
}

void Scheduler::fail(bool all) {
  while (!running_.empty()) end(vacate(running_.begin()), abi::kFailed);
  while (all && !waiting_.empty()) end(waiting_.extract(waiting_.begin()), abi::kFailed);
}

std::vector<Event> Scheduler::take_events(std::size_t most) {
  const auto end = events_.begin() + static_cast<std::ptrdiff_t>(std::min(most, events_.size()));
  std::vector<Event> taken(events_.begin(), end);
  events_.erase(events_.begin(), end);
  return taken;
}

Statistics Scheduler::statistics() const {
  return {static_cast<int>(running_.size()),
          static_cast<int>(waiting_.size()),
          pages_.total(),
          pages_.available(),
          pages_.cached(),
          totals_.preemptions,
          totals_.cached_tokens,
          totals_.drafted_tokens,
          totals_.accepted_tokens};
}

}  // namespace megaloom::runtime
