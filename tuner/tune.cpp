#include "tuner/tune.h"

#include "codegen/embedded.h"
#include "core/ir/print.h"
#include "core/support/log.h"
#include "core/support/statistics.h"
#include "core/support/text.h"
#include "core/version.h"
#include "profiler/trace/analysis.h"
#include "profiler/trace/file.h"
#include "tuner/search/warm_start.h"
#include "workloads/routing_file.h"

namespace megaloom {
namespace {

constexpr std::size_t kFinalists = 3;
constexpr double kHopeless = 1.1;  // times the best

std::map<std::string, double> stalls_by_knob(const std::string& trace_bytes) {
  const trace::Analysis analysis = trace::analyze(trace::decode(trace_bytes, "a worker's trace"));
  std::map<std::string, double> shares;
  for (const trace::Cause& cause : analysis.causes) {
    shares[cause.knob] += cause.over_floor_us / std::max(analysis.span_us - analysis.floor_us, 1.0);
  }
  return shares;
}

Calibration card_of(const TuneSettings& settings, const Machine& machine) {
  Calibration card =
      settings.backend.target.empty() ? calibration_for(machine.device) : open_calibration(settings.backend.target);
  card.link = settings.backend.link;
  return card;
}

class Tuner {
 public:
  Tuner(Executor& executor, const Machine& machine, const Workload& workload, const Target& target, Database& database,
        const TuneSettings& settings, const TuneObserver& observe)
      : executor_(executor),
        machine_(machine),
        workload_(workload),
        database_(database),
        settings_(settings),
        observe_(observe),
        space_(workload.graph, target, settings.pinned, settings.varied, card_of(settings, machine)),
        study_(database.open_study(study_of(workload, target, machine, settings.pinned), settings.origin)),
        search_(open_search()),
        job_{settings.origin.argument,
             settings.origin.layers,
             target.workers,
             target.batch,
             target.context,
             study_.key.routing,
             resident_knobs(space_.start().knobs),
             space_.start().changes} {
    resume();
    report();
  }

  BenchResult run() {
    search();
    BenchResult result = hold_final();
    if (outsider_ && !beats_outsider(result)) return result;
    const Answer traced = executor_.call(order(Order::Kind::kTrace, {result.changed_knobs}));
    if (!traced.is_ok(0))
      notice("the winner has no trace: " + (traced.timings.empty() ? "its worker was lost" : traced.timings[0].detail));
    database_.set_winner(study_.id, {result.knobs, result.median_us, result.floor_us, traced.trace}, settings_.origin,
                         space_.is_whole() || has_met_winner_);
    return result;
  }

 private:
  /// The incumbent may lie outside this space: any stored trial that the workers can run carries the study's scale.
  void resume() {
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

  std::unique_ptr<Search> open_search() {
    if (settings_.strategy == Strategy::kRandom) return random_search(space_, settings_.seed);
    if (settings_.strategy == Strategy::kExhaustive) return exhaustive_search(space_);
    const double floor_us = static_cast<double>(space_.plan({}).floor_bytes()) / machine_.bytes_per_us;
    return guided_search(space_, warm_start(database_, study_, floor_us), settings_.seed);
  }

  [[nodiscard]] Order order(Order::Kind kind, std::vector<Knobs> candidates) const {
    const auto scale = scales_.find(job_.incumbent);
    const bool has_scale = kind == Order::Kind::kTime && best_ != nullptr && scale != scales_.end();
    return {kind, settings_.backend, job_, std::move(candidates),
            has_scale ? kHopeless * best_->scaled_us / scale->second : 0};
  }

  /// The budget starts with the first answer, so loading is not part of it.
  void search() {
    std::optional<std::chrono::steady_clock::time_point> start;
    int64_t asked = std::ssize(trials_);
    const auto spent = [&] {
      const double of_time = start ? (std::chrono::steady_clock::now() - *start) / settings_.budget : 0;
      return std::max(of_time, static_cast<double>(asked) / static_cast<double>(settings_.trials));
    };
    const Progress progress;
    bool is_steered = settings_.strategy != Strategy::kGuided;
    bool has_more = true;
    std::vector<Knobs> lost;
    for (int out = 0; out > 0 || (spent() < 1 && has_more) || (!lost.empty() && spent() <= 1);) {
      for (; executor_.has_room() && !lost.empty(); lost.pop_back(), ++out)
        executor_.submit(order(Order::Kind::kTime, {lost.back()}));
      while (executor_.has_room() && spent() < 1 && has_more) {
        const Point* point = search_->ask();
        has_more = point != nullptr;
        if (!has_more) break;
        executor_.submit(order(Order::Kind::kTime, {point->changes}));
        ++out, ++asked;
        if (std::exchange(is_steered, true) || spent() >= 1) continue;
        executor_.submit(order(Order::Kind::kTrace, {job_.incumbent}));
        ++out;
      }
      for (const Answer& answer : executor_.collect()) {
        --out;
        if (!start) start = std::chrono::steady_clock::now();
        if (answer.incumbent.verdict != Verdict::kOk) depose(answer.order.job.incumbent, answer.incumbent);
        if (answer.order.kind == Order::Kind::kTrace) {
          if (answer.is_ok(0)) search_->steer(stalls_by_knob(answer.trace));
        } else if (!answer.timings.empty()) {
          progress.report(spent(), summarize(store(answer)));
        } else if (deserves_retry(answer.order)) {
          lost.push_back(answer.order.candidates[0]);
        }
      }
    }
  }

  bool deserves_retry(const Order& lost) {
    if (lost.job.incumbent != job_.incumbent || retried_.insert(lost.candidates[0]).second) return true;
    notice("a trial was lost twice, and is left out: " + to_text(lost.candidates[0]));
    return false;
  }

  /// Every worker would fail on this incumbent again and again.
  void depose(const Knobs& incumbent, const Timing& failure) {
    if (incumbent != job_.incumbent) return;
    if (const auto found = trials_.find(incumbent); found != trials_.end() && found->second.is_ok())
      overturn(found->second, failure);
    job_.incumbent = best_ != nullptr ? best_->changes : job_.resident;
    if (best_ == nullptr) job_.incumbent["launch"] = "barriers";
    if (best_ != nullptr) scales_[best_->changes] = best_->scaled_us;
  }

  void overturn(Trial& trial, const Timing& failure) {
    std::tie(trial.verdict, trial.detail) = std::tie(failure.verdict, failure.detail);
    database_.overturn(study_.id, trial.knobs, trial.verdict, trial.detail);
    ++counts_.failed;
    best_ = nullptr;
    for (const auto& [changes, other] : trials_) note_if_best(other);
  }

  void note_if_best(const Trial& trial) {
    if (trial.is_ok() && (best_ == nullptr || trial.scaled_us < best_->scaled_us)) best_ = &trial;
  }

  void require_same_machine(const Machine& other) const {
    if (other.device.empty() ||
        (other.device == machine_.device && other.toolchain == machine_.toolchain && other.timer == machine_.timer))
      return;
    throw EnvironmentError(
        "{} now times on {} with {} and {}, which cannot be ranked with the stored trials; run this again", other.host,
        other.device, other.toolchain, other.method);
  }

  const Trial& store(const Answer& answer) {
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
    ++counts_.added;
    counts_.failed += trial.is_ok() ? 0 : 1;
    const Trial& kept = remember(std::move(trial));
    if (!kept.is_ok()) depose(kept.changes, answer.timings[0]);
    report();
    return kept;
  }

  const Trial& remember(Trial trial) {
    search_->tell({trial.changes, trial.predicted_us, trial.scaled_us});
    const Knobs changes = trial.changes;
    const Trial& kept = trials_[changes] = std::move(trial);
    note_if_best(kept);
    return kept;
  }

  void report() {
    if (best_ != nullptr && (!so_far_ || so_far_->changed_knobs != best_->changes)) {
      so_far_ = result_of(space_.plan(best_->changes), best_->samples_us, machine_.bytes_per_us);
    }
    observe_(counts_, so_far_);
  }

  [[nodiscard]] std::string summarize(const Trial& trial) const {
    const std::string outcome =
        trial.is_ok() ? fmt::format("{:.1f} us {}", trial.scaled_us, to_text(machine_.source)) : to_text(trial.verdict);
    return fmt::format("trial {}: {}  {}", trials_.size(), outcome,
                       trial.changes.empty() ? "default" : to_text(trial.changes));
  }

  /// The incumbent and the start come first, where they work.
  [[nodiscard]] std::vector<Knobs> finalists() const {
    std::multimap<double, Knobs> ranked;
    for (const auto& [changes, trial] : trials_) {
      if (trial.is_ok())
        ranked.emplace(changes == job_.incumbent ? -2 : (changes == space_.start().changes ? -1 : trial.scaled_us),
                       changes);
    }
    if (ranked.empty()) {
      const bool is_wrong =
          std::ranges::any_of(trials_, [](const auto& one) { return one.second.verdict == Verdict::kWrongResult; });
      throw Error(is_wrong ? Failure::kWrongResult : Failure::kBug,
                  "no candidate works; the first failed with: " +
                      (trials_.empty() ? "a lost worker" : trials_.begin()->second.detail));
    }
    std::vector<Knobs> chosen;
    std::size_t challengers = 0;
    for (auto next = ranked.begin(); next != ranked.end() && (next->first < 0 || challengers++ < kFinalists); ++next)
      chosen.push_back(next->second);
    return chosen;
  }

  /// A finalist that fails now loses its trial, and the final is held again.
  BenchResult hold_final() {
    std::vector<Knobs> baselines;
    for (const Plan& plan : baselines_of(workload_, space_.plan({}))) baselines.push_back(plan.chosen_knobs());
    while (true) {
      std::vector<Knobs> all = finalists();
      const std::size_t count = all.size();
      all.insert(all.end(), baselines.begin(), baselines.end());
      const Answer answer = executor_.call(order(Order::Kind::kCompare, all));
      if (answer.timings.empty()) throw Bug("workers died three times while they compared the finalists");
      require_same_machine(answer.machine);
      const bool has_failures = overturn_failures(answer, count);
      const bool faulted = answer.timings.back().verdict == Verdict::kFault;
      if (!has_failures && !faulted) return result_from(answer, count);
      if (!has_failures) baselines.clear();
    }
  }

  bool overturn_failures(const Answer& answer, std::size_t count) {
    bool any = false;
    for (std::size_t index = 0; index < std::min(count, answer.timings.size()); ++index) {
      if (answer.is_ok(index)) continue;
      overturn(trials_.at(answer.order.candidates[index]), answer.timings[index]);
      any = true;
    }
    observe_(counts_, so_far_);
    return any;
  }

  bool beats_outsider(const BenchResult& result) {
    const Answer duel =
        executor_.call(order(Order::Kind::kCompare, {result.changed_knobs, outsider_.value_or(Knobs())}));
    return duel.is_ok(0) &&
           (!duel.is_ok(1) || is_clearly_faster(duel.timings[0].samples_us, duel.timings[1].samples_us));
  }

  [[nodiscard]] BenchResult result_from(const Answer& answer, std::size_t count) const {
    const std::vector<Knobs>& all = answer.order.candidates;
    const auto samples = [&](std::size_t index) -> const std::vector<double>& {
      return answer.timings[index].samples_us;
    };
    std::map<std::string, double> baselines = answer.libraries;
    std::size_t holder = 0;
    for (std::size_t index = 0; index < count; ++index) {
      if (all[index] != space_.start().changes) continue;
      baselines[settings_.pinned.empty() ? "default" : "pinned"] = median(samples(index));
      if (median(samples(index)) < median(samples(holder))) holder = index;  // never end slower than the default
    }
    std::size_t winner = holder;
    for (std::size_t index = 0; index < count; ++index) {
      if (is_clearly_faster(samples(index), samples(holder)) && median(samples(index)) < median(samples(winner)))
        winner = index;
    }
    for (std::size_t index = count; index < all.size(); ++index) {
      if (answer.is_ok(index)) baselines[all[index].at("launch")] = median(samples(index));
    }
    BenchResult result = result_of(space_.plan(all[winner]), samples(winner), machine_.bytes_per_us);
    result.baselines = std::move(baselines);
    return result;
  }

  Executor& executor_;
  const Machine& machine_;
  const Workload& workload_;
  Database& database_;
  const TuneSettings& settings_;
  const TuneObserver& observe_;
  SearchSpace space_;
  StoredStudy study_;
  std::unique_ptr<Search> search_;
  Job job_;
  std::map<Knobs, double> scales_;  ///< each incumbent's time on the scale of the study
  std::optional<Knobs> outsider_;   ///< the stored winner, if it is not in this space
  bool has_met_winner_ = false;     ///< whether the stored winner is timed in this run
  std::map<Knobs, Trial> trials_;   ///< by their changes
  std::set<Knobs> retried_;
  const Trial* best_ = nullptr;
  std::optional<BenchResult> so_far_;
  TrialCounts counts_;
};

}  // namespace

std::string current_generator() { return fmt::format("{} {}", version(), generator_fingerprint()); }

Study study_of(const Workload& workload, const Target& target, const Machine& machine, const Knobs& pinned) {
  // Ranks make it another problem, with a winner of its own.
  return {fingerprint(print_graph(workload.graph) + (pinned.contains("devices") ? pinned.at("devices") : "")),
          target.batch,
          target.context,
          fmt::format("{}, {} SMs", machine.device, machine.workers),
          machine.toolchain + ", timed with " + machine.timer,
          current_generator(),
          machine.source,
          routing_to_text(target.routing, workload.graph.routers)};
}

BenchResult tune(Executor& executor, const Machine& machine, const Workload& workload, const Target& target,
                 Database& database, const TuneSettings& settings, const TuneObserver& observe) {
  return Tuner(executor, machine, workload, target, database, settings, observe).run();
}

}  // namespace megaloom
