#include "tuner/budget.h"

#include <numeric>

#include "core/support/statistics.h"

namespace megaloom {
namespace {

constexpr std::chrono::minutes kUsualSearch(1);
constexpr double kLeastShare = 0.2;  // a tune that tried nothing would keep its limit and be of no use

}  // namespace

Budget::Budget(std::optional<Seconds> limit, std::vector<double> weights)
    : total_(limit.value_or(kUsualSearch)),
      least_search_(limit ? kLeastShare * total_ : total_),
      promised_(total_),
      weights_(std::move(weights)) {}

void Budget::begin_shape(Seconds now) {
  const double rest = std::reduce(weights_.begin() + static_cast<std::ptrdiff_t>(begun_), weights_.end());
  deadline_ = now + (total_ - now) * weights_.at(begun_++) / rest;
  start_ = now;
  first_answer_.reset();
  runs_.clear();
}

void Budget::note(const Answer& answer, Seconds now) {
  constexpr std::size_t kRemembered = 8;
  if (!first_answer_) first_answer_ = now;
  if (answer.order.kind != Order::Kind::kTime) return;
  preparations_.emplace_back(answer.prepared_seconds);
  runs_.push_back(answer.run_seconds);
  if (preparations_.size() > kRemembered) preparations_.pop_front();
  if (runs_.size() > kRemembered) runs_.pop_front();
}

/// The longest of late, since a kernel that was cached says nothing of the next.
Budget::Seconds Budget::preparation() const {
  return preparations_.empty() ? Seconds() : std::ranges::max(preparations_);
}

Budget::Seconds Budget::closing() const {
  constexpr double kPreparations = 3;    // in turn: the last trials, the baselines, and the traced winner
  constexpr double kRuns = 16;           // the final rounds check about eight plans, each twice
  constexpr std::size_t kLeastRuns = 3;  // the first also checks the default against the reference
  return kPreparations * preparation() +
         kRuns * Seconds(runs_.size() < kLeastRuns ? 0 : median({runs_.begin(), runs_.end()}));
}

Budget::Seconds Budget::least_search(std::size_t shape) const {
  return least_search_ * weights_[shape] / std::reduce(weights_.begin(), weights_.end());
}

Budget::Seconds Budget::end_of_search() const {
  return std::max(deadline_ - closing(), first_answer_.value_or(start_) + least_search(begun_ - 1));
}

double Budget::spent(Seconds now) const {
  return first_answer_ ? (now - *first_answer_) / (end_of_search() - *first_answer_) : 0;
}

std::optional<Budget::Seconds> Budget::foretell_overrun() {
  constexpr double kTolerance = 1.1;
  if (!first_answer_) return std::nullopt;
  Seconds end = end_of_search() + closing();
  for (std::size_t shape = begun_; shape < weights_.size(); ++shape)
    end += (*first_answer_ - start_) + least_search(shape) + closing();
  if (end <= kTolerance * promised_) return std::nullopt;
  return promised_ = end;
}

}  // namespace megaloom
