#include "tuner/standings.h"

#include "core/support/statistics.h"

namespace megaloom {

Standings::Standings(const Machine& machine, BackendChoice backend, const Origin& origin, SearchSpace& space,
                     Search& search, Database& database, const StoredStudy& study, TrialCounts& counts,
                     const TuneObserver& observe)
    : machine_(machine),
      space_(space),
      search_(search),
      database_(database),
      study_(study),
      counts_(counts),
      observe_(observe),
      backend_(std::move(backend)),
      job_(Job::of(study.key, origin, machine.chip(), space.start().knobs)) {
  job_.incumbent = space.start().changes;
  resume();
  report();
}

/// The incumbent may lie outside this space: any stored trial that the workers can run carries the study's scale.
void Standings::resume() {
  const auto rank = [&](const Trial& trial) {
    return std::tuple(trial.id != study_.winner, trial.changes != space_.start().changes, trial.scaled_us);
  };
  std::optional<Trial> anchor;
  for (Trial& trial : database_.trials(study_.id)) {
    if (trial.is_ok() && resident_knobs(trial.knobs) == job_.resident && (!anchor || rank(trial) < rank(*anchor)))
      anchor = trial;
    // A start that failed gets another chance, since every winner is held against it.
    if (!space_.holds(trial.knobs, trial.changes) || (!trial.is_ok() && trial.changes == space_.start().changes))
      continue;
    ++counts_.reused;
    remember(std::move(trial));
  }
  if (!anchor) return;
  job_.incumbent = anchor->changes;
  scales_[anchor->changes] = anchor->scaled_us;
  has_met_winner_ = anchor->id == study_.winner;
  if (has_met_winner_ && !trials_.contains(anchor->changes)) outsider_ = anchor->changes;
}

Order Standings::order(Order::Kind kind, std::vector<Knobs> candidates) const {
  constexpr double kHopeless = 1.1;  // times the best
  const auto scale = scales_.find(job_.incumbent);
  const bool has_scale = kind == Order::Kind::kTime && best_ != nullptr && scale != scales_.end();
  return {kind, backend_, job_, std::move(candidates), has_scale ? kHopeless * best_->scaled_us / scale->second : 0};
}

void Standings::require_same_machine(const Machine& other) const {
  if (other.device.empty() ||
      (other.device == machine_.device && other.toolchain == machine_.toolchain && other.timer == machine_.timer))
    return;
  throw EnvironmentError(
      "{} now times on {} with {} and {}, which cannot be ranked with the stored trials; run this again", other.host,
      other.device, other.toolchain, other.method);
}

const Trial& Standings::store(const Answer& answer) {
  require_same_machine(answer.machine);
  const Point& point = *space_.find(answer.order.candidates[0]);
  const auto& [verdict, detail, samples] = answer.timings[0];
  Trial trial = {
      point.knobs,        verdict, detail, samples, point.changes, 0, answer.incumbent_us, space_.predicted_us(point),
      answer.machine.host};
  if (trial.is_ok()) trial.scaled_us = median(samples);
  if (answer.incumbent_us > 0) {
    trial.scaled_us *=
        scales_.try_emplace(answer.order.job.incumbent, answer.incumbent_us).first->second / answer.incumbent_us;
  }
  database_.add(
      study_.id, {trial},
      point.changes == space_.start().changes ? Database::Conflict::kReplaceFailed : Database::Conflict::kKeep);
  trial.id = database_.trial_with(study_.id, trial.knobs);
  ++counts_.added;
  counts_.failed += trial.is_ok() ? 0 : 1;
  const Trial& kept = remember(std::move(trial));
  if (!kept.is_ok()) depose(kept.changes, answer.timings[0]);
  report();
  return kept;
}

void Standings::depose(const Knobs& incumbent, const Timing& failure) {
  if (incumbent != job_.incumbent) return;
  if (const auto found = trials_.find(incumbent); found != trials_.end() && found->second.is_ok())
    overturn(found->second, failure);
  job_.incumbent = best_ != nullptr ? best_->changes : job_.resident;
  if (best_ == nullptr) job_.incumbent["launch"] = "barriers";
  if (best_ != nullptr) scales_[best_->changes] = best_->scaled_us;
}

bool Standings::overturn_failures(const Answer& answer, std::size_t count) {
  bool any = false;
  for (std::size_t index = 0; index < std::min(count, answer.timings.size()); ++index) {
    if (answer.is_ok(index)) continue;
    overturn(trials_.at(answer.order.candidates[index]), answer.timings[index]);
    any = true;
  }
  observe_(so_far_);
  return any;
}

const Trial& Standings::remember(Trial trial) {
  search_.tell({trial.changes, trial.predicted_us, trial.scaled_us});
  const Knobs changes = trial.changes;
  const Trial& kept = trials_[changes] = std::move(trial);
  note_if_best(kept);
  return kept;
}

void Standings::overturn(Trial& trial, const Timing& failure) {
  std::tie(trial.verdict, trial.detail) = std::tie(failure.verdict, failure.detail);
  database_.overturn(study_.id, trial.knobs, trial.verdict, trial.detail);
  ++counts_.failed;
  best_ = nullptr;
  for (const auto& [changes, other] : trials_) note_if_best(other);
}

void Standings::note_if_best(const Trial& trial) {
  const auto rank = [](const Trial& one) { return std::pair(one.scaled_us, one.changes.size()); };
  if (trial.is_ok() && (best_ == nullptr || rank(trial) < rank(*best_))) best_ = &trial;
}

void Standings::report() {
  if (best_ != nullptr && (!so_far_ || so_far_->changed_knobs != best_->changes)) {
    so_far_ = result_of(space_.plan(best_->changes), best_->samples_us, machine_.bytes_per_us);
  }
  observe_(so_far_);
}

}  // namespace megaloom
