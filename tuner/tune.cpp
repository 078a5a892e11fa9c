#include "tuner/tune.h"

#include "codegen/embedded.h"
#include "core/compile.h"
#include "core/ir/print.h"
#include "core/support/error.h"
#include "core/support/log.h"
#include "core/support/statistics.h"
#include "core/support/text.h"
#include "core/version.h"
#include "runtime/launcher/error.h"
#include "tuner/search.h"

namespace megaloom {
namespace {

constexpr std::size_t kFinalists = 3;

Study describe(Backend& backend, const Workload& workload, const Target& target) {
  backend.bytes_per_us();  // its first use shows which timer works
  return {fingerprint(print_graph(workload.graph)),
          target.batch,
          target.context,
          fmt::format("{}, {} SMs", backend.device(), target.workers),
          backend.toolchain() + ", timed with " + backend.timer(),
          fmt::format("{} {}", version(), generator_fingerprint()),
          backend.source()};
}

/// A candidate's failure is its verdict. A failure of the machine is not, and ends the search.
Trial judge(Evaluator& evaluator, const Plan& plan) {
  const Knobs knobs = plan.chosen_knobs();
  try {
    return {knobs, Verdict::kOk, "", evaluator.time(plan)};
  } catch (const WrongResult& error) {
    return {knobs, Verdict::kWrongResult, error.what()};
  } catch (const Bug& error) {
    return {knobs, Verdict::kCompileError, error.what()};
  } catch (const launcher::Error& error) {
    if (error.kind() == launcher::Error::Kind::kHang) return {knobs, Verdict::kHang, error.what()};
    if (error.kind() == launcher::Error::Kind::kFault) return {knobs, Verdict::kFault, error.what()};
    throw;
  }
}

class Tuner {
 public:
  Tuner(Backend& backend, const Workload& workload, const Target& target, Database& database,
        const TuneSettings& settings, TrialCounts& counts)
      : backend_(backend),
        workload_(workload),
        target_(target),
        database_(database),
        settings_(settings),
        counts_(counts),
        study_(database.open_study(describe(backend, workload, target), workload.name)),
        timer_(backend.timer()),
        start_(compile(workload.graph, settings.pinned, target)),
        evaluator_(backend.evaluator(workload, start_)) {
    Knobs pinned = start_.chosen_knobs();  // as the compiler spells them
    std::erase_if(pinned,
                  [&](const auto& knob) { return knob.first != "kv_page" && !settings.pinned.contains(knob.first); });
    for (Trial& trial : database.trials(study_)) {
      if (!std::ranges::includes(trial.knobs, pinned)) continue;
      ++counts.reused;
      trials_.emplace(trial.knobs, std::move(trial));
    }
  }

  BenchResult run() {
    search();
    const std::vector<Plan> plans = finalists();
    BenchResult result = bench(backend_, *evaluator_, workload_, plans);
    require_same_timer();
    if (plans.front().chosen_knobs() == start_.chosen_knobs()) {
      result.baselines[start_.changed_knobs().empty() ? "default" : "pinned"] = result.first_contender_us;
    }
    database_.set_winner(study_, result.knobs, result.median_us, result.floor_us, settings_.pinned.empty());
    return result;
  }

 private:
  void search() {
    const auto start = std::chrono::steady_clock::now();
    Search search(settings_.pinned, settings_.seed);
    Progress progress;
    for (double spent = 0; spent < 1;) {
      const std::optional<Knobs> candidate = search.ask();
      if (!candidate) break;
      if (const std::optional<Plan> plan = try_compile(*candidate)) {
        const bool is_new = !trials_.contains(plan->chosen_knobs());
        const Trial& trial = is_new ? run_trial(*plan) : trials_.at(plan->chosen_knobs());
        search.tell(*candidate, plan->knobs,
                    trial.verdict == Verdict::kOk ? std::optional(median(trial.samples_us)) : std::nullopt);
        if (is_new) progress.report(spent, summarize(*candidate, trial));
      }
      spent = std::max((std::chrono::steady_clock::now() - start) / settings_.budget,
                       static_cast<double>(trials_.size()) / settings_.trials);
    }
  }

  /// Nothing for knobs that contradict each other, such as a ring that a larger page no longer allows.
  [[nodiscard]] std::optional<Plan> try_compile(const Knobs& knobs) const {
    try {
      return compile(workload_.graph, knobs, target_);
    } catch (const InputError&) {
      return std::nullopt;
    }
  }

  void require_same_timer() const {
    if (backend_.timer() == timer_) return;
    throw EnvironmentError("times now come from {}, and cannot be ranked with the stored ones; run this again",
                           backend_.method());
  }

  const Trial& run_trial(const Plan& plan) {
    const Trial trial = judge(*evaluator_, plan);
    require_same_timer();
    database_.add(study_, trial);
    ++counts_.added;
    if (trial.verdict != Verdict::kOk) ++counts_.failed;
    if (trial.verdict == Verdict::kFault) {
      throw Bug("a candidate faulted ({}); it is recorded, so the same command will go on without it", trial.detail);
    }
    return trials_.emplace(trial.knobs, trial).first->second;
  }

  [[nodiscard]] std::string summarize(const Knobs& candidate, const Trial& trial) const {
    const std::string outcome = trial.verdict == Verdict::kOk
                                    ? fmt::format("{:.1f} us {}", median(trial.samples_us), to_text(backend_.source()))
                                    : to_text(trial.verdict);
    return fmt::format("trial {}: {}  {}", trials_.size(), outcome, candidate.empty() ? "default" : to_text(candidate));
  }

  /// The plan that the search started from comes first, unless it failed.
  [[nodiscard]] std::vector<Plan> finalists() const {
    const Knobs defaults = start_.chosen_knobs();
    std::vector<Plan> plans;
    if (trials_.at(defaults).verdict == Verdict::kOk) plans.push_back(start_);
    std::multimap<double, const Knobs*> ranked;
    for (const auto& [knobs, trial] : trials_) {
      if (trial.verdict == Verdict::kOk && knobs != defaults) ranked.emplace(median(trial.samples_us), &knobs);
    }
    for (auto next = ranked.begin(); next != ranked.end() && plans.size() <= kFinalists; ++next) {
      if (std::optional<Plan> plan = try_compile(*next->second)) plans.push_back(std::move(*plan));
    }
    if (plans.empty()) throw WrongResult("no candidate works; the first failed with: {}", trials_.at(defaults).detail);
    return plans;
  }

  Backend& backend_;
  const Workload& workload_;
  const Target& target_;
  Database& database_;
  const TuneSettings& settings_;
  TrialCounts& counts_;
  StudyId study_;
  std::string timer_;
  Plan start_;
  std::unique_ptr<Evaluator> evaluator_;
  std::map<Knobs, Trial> trials_;
};

}  // namespace

BenchResult tune(Backend& backend, const Workload& workload, const Target& target, Database& database,
                 const TuneSettings& settings, TrialCounts& counts) {
  return Tuner(backend, workload, target, database, settings, counts).run();
}

}  // namespace megaloom
