#include "tuner/tune.h"

#include <cmath>
#include <numeric>

#include "core/precision_text.h"
#include "core/support/log.h"
#include "core/support/outputs.h"
#include "profiler/trace/analysis.h"
#include "profiler/trace/file.h"
#include "tuner/budget.h"
#include "tuner/search/search.h"
#include "tuner/standings.h"

namespace megaloom {
namespace {

std::map<std::string, double> stalls_by_knob(const std::string& trace_bytes) {
  const trace::Analysis analysis = trace::analyze(trace::decode(trace_bytes, "a trial process's trace"));
  std::map<std::string, double> shares;
  for (const trace::Cause& cause : analysis.causes) {
    shares[cause.knob] += cause.over_floor_us / std::max(analysis.span_us - analysis.floor_us, 1.0);
  }
  return shares;
}

std::unique_ptr<Search> open_search(SearchSpace& space, const TuneSettings& settings, const Machine& machine,
                                    Database& database, const StoredStudy& study) {
  if (settings.strategy == Strategy::kRandom) return random_search(space, settings.seed);
  if (settings.strategy == Strategy::kExhaustive) return exhaustive_search(space);
  const double floor_us = static_cast<double>(space.plan({}).floor_bytes()) / machine.bytes_per_us;
  return guided_search(space, warm_start(database, study, floor_us), settings.seed);
}

bool deserves_retry(const Order& lost, const Knobs& incumbent, std::set<Knobs>& retried) {
  if (lost.job.incumbent != incumbent || retried.insert(lost.candidates[0]).second) return true;
  notice("a trial was lost twice, and is left out: " + to_text(lost.candidates[0]));
  return false;
}

std::string summarize_trial(const Trial& trial, Source source) {
  const std::string outcome =
      trial.is_ok() ? fmt::format("{:.1f} us {}", trial.scaled_us, to_text(source)) : to_text(trial.verdict);
  return fmt::format("trial {}: {}  {}", trial.id, outcome, trial.changes.empty() ? "default" : to_text(trial.changes));
}

Budget::Seconds elapsed(const TuneSettings& settings) { return std::chrono::steady_clock::now() - settings.began; }

void warn_of_overrun(Budget& budget, const TuneSettings& settings) {
  const std::optional<Budget::Seconds> end = budget.foretell_overrun();
  if (!end) return;
  notice(
      fmt::format("this will take up to about {:.0f} s{}: a kernel takes {:.1f} s to get ready here, and loading, the "
                  "default and the final round cannot be left out",
                  std::ceil(end->count()),
                  settings.budget ? fmt::format(", more than --budget {:g}s", settings.budget->count()) : "",
                  budget.preparation().count()));
}

void run_trials(Executor& executor, Search& search, Standings& standings, Budget& budget, const TuneSettings& settings,
                Source source) {
  int64_t asked = std::ssize(standings.trials());
  const auto spent = [&] {
    return std::max(budget.spent(elapsed(settings)), static_cast<double>(asked) / static_cast<double>(settings.trials));
  };
  const Progress progress;
  bool is_steered = settings.strategy != Strategy::kGuided;
  bool has_more = true;
  std::vector<Knobs> lost;
  std::set<Knobs> retried;
  for (int out = 0; out > 0 || (spent() < 1 && has_more) || (!lost.empty() && spent() <= 1);) {
    for (; executor.has_room() && !lost.empty(); lost.pop_back(), ++out)
      executor.submit(standings.order(Order::Kind::kTime, {lost.back()}));
    while (executor.has_room() && spent() < 1 && has_more) {
      const Point* point = search.ask();
      has_more = point != nullptr;
      if (!has_more) break;
      executor.submit(standings.order(Order::Kind::kTime, {point->changes}));
      ++out, ++asked;
      if (std::exchange(is_steered, true) || spent() >= 1) continue;
      executor.submit(standings.order(Order::Kind::kTrace, {standings.incumbent()}));
      ++out;
    }
    for (const Answer& answer : executor.collect()) {
      --out;
      budget.note(answer, elapsed(settings));
      warn_of_overrun(budget, settings);
      if (answer.incumbent.verdict != Verdict::kOk) standings.depose(answer.order.job.incumbent, answer.incumbent);
      if (answer.order.kind == Order::Kind::kTrace) {
        if (answer.is_ok(0)) search.steer(stalls_by_knob(answer.trace));
      } else if (!answer.timings.empty()) {
        const Trial& trial = standings.store(answer);
        progress.report(spent(), summarize_trial(trial, source));
      } else if (deserves_retry(answer.order, standings.incumbent(), retried)) {
        lost.push_back(answer.order.candidates[0]);
      }
    }
  }
}

BenchResult tune_shape(Executor& executor, const Machine& machine, const Workload& workload, const Target& target,
                       Database& database, Budget& budget, const TuneSettings& settings, const Origin& origin,
                       TrialCounts& counts, const TuneObserver& observe) {
  budget.begin_shape(elapsed(settings));
  SearchSpace space(workload.graph, target, settings.pinned, settings.varied, card_of(settings.backend, machine));
  const StoredStudy study = database.open_study(study_of(workload, target, machine, settings.pinned), origin);
  const std::unique_ptr<Search> search = open_search(space, settings, machine, database, study);
  Standings standings(machine, settings.backend, origin, space, *search, database, study, counts, observe);
  run_trials(executor, *search, standings, budget, settings, machine.source);

  BenchResult result = hold_final(executor, standings, space, workload, machine.bytes_per_us,
                                  settings.pinned.empty() ? "default" : "pinned");
  if (!beats_outsider(executor, standings, result)) {
    notice(fmt::format("trial {} stays the stored winner: no candidate of this tune is clearly faster", study.winner));
    return result;
  }
  const Answer traced = executor.call(standings.order(Order::Kind::kTrace, {result.changed_knobs}));
  if (!traced.is_ok(0))
    notice("the winner has no trace: " +
           (traced.timings.empty() ? "its trial process was lost" : traced.timings[0].detail));
  // The KV page and the packing are the user's choice and not the search's, so the latest stand even if slower.
  const bool has_new_layout =
      study.winner != 0 && resident_knobs(database.trial(study.winner).knobs) != resident_knobs(result.knobs);
  database.set_winner(study.id, {result.knobs, result.median_us, result.floor_us, traced.trace}, origin,
                      space.is_whole() || standings.has_met_winner() || has_new_layout);
  return result;
}

TuneSettings share_of(TuneSettings settings, double share) {
  const auto trials = static_cast<int64_t>(static_cast<double>(settings.trials) * share + 1e-6);
  settings.trials = settings.trials > 0 ? std::max<int64_t>(trials, 1) : INT64_MAX;
  return settings;
}

struct WeightedShapes {
  std::vector<Target> targets;
  std::vector<double> weights;

  /// A step that checks drafts takes the winner for a batch of as many tokens.
  void add_check(const DraftTimes& times, double weight) {
    Target check = times.shape;
    check.batch *= times.best().drafts + 1;
    if (std::ranges::count(targets, check) > 0) return;
    targets.push_back(check);
    weights.push_back(weight);
  }
};

}  // namespace

Calibration card_of(const BackendChoice& backend, const Machine& machine) {
  Calibration card =
      backend.target.empty() ? calibration_for(machine.device, machine.arch) : open_calibration(backend.target);
  card.link = backend.link;
  return card;
}

double TuneProgress::weighted_us() const {
  double weights = 0;
  double mean = 0;
  for (const BenchResult& result : best) weights += result.weight;
  for (const BenchResult& result : best) mean += result.median_us * result.weight / weights;
  return mean;
}

void tune(Executor& executor, const Machine& machine, const Workload& workload, const std::vector<Target>& targets,
          const std::string& database, const TuneSettings& settings,
          const std::function<void(const TuneProgress&)>& observe) {
  if (is_same_file(database, settings.backend.recording))
    throw InputError("{}: this command already reads or writes that file; choose another with --db", database);
  const Workload plain = workload.without_draft();
  for (const Target& target : targets) plan_within(machine, plain, settings.pinned, target);
  WeightedShapes shapes = {targets, settings.weights.empty() ? std::vector(targets.size(), 1.0) : settings.weights};
  if (shapes.weights.size() != targets.size())
    throw InputError("--weights has {} numbers for {} shapes", shapes.weights.size(), targets.size());
  Database store(database);
  const auto origin_of = [&](double weight) -> Origin {
    return {label_of(plain.name, plain.precision),
            plain.argument,
            plain.kept_layers,
            weight,
            machine.bytes_per_us,
            plain.precision};
  };

  TuneProgress progress;
  progress.drafts = time_draft_lengths(executor, settings.backend, workload, targets, settings.pinned, settings.draft);
  for (const DraftTimes& times : progress.drafts) {
    const double weight = shapes.weights[std::ranges::find(targets, times.shape) - targets.begin()];
    const StoredStudy study =
        store.open_study(study_of(plain, times.shape, machine, settings.pinned), origin_of(weight));
    store.set_draft_lengths(study.id, {{draft_key(workload), times.best().drafts}});
    shapes.add_check(times, weight);
  }

  Budget budget(settings.budget, shapes.weights);
  for (std::size_t shape = 0; shape < shapes.targets.size(); ++shape) {
    const double weight = shapes.weights[shape];
    const TuneObserver note_best = [&](const std::optional<BenchResult>& best) {
      progress.best.resize(shape);
      if (best) progress.best.emplace_back(*best).weight = weight;
      observe(progress);
    };
    const double share = weight / std::reduce(shapes.weights.begin(), shapes.weights.end());
    note_best(tune_shape(executor, machine, plain, shapes.targets[shape], store, budget, share_of(settings, share),
                         origin_of(weight), progress.counts, note_best));
  }
}

}  // namespace megaloom
