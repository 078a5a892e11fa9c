#pragma once

#include "tuner/search/search.h"
#include "tuner/tune.h"

namespace megaloom {

/// Told of the fastest trial so far, whenever that or the counts change.
using TuneObserver = std::function<void(const std::optional<BenchResult>&)>;

/// A study's trials within one space, and the incumbent whose times put them all on one scale. Whatever it learns goes
/// to the database, the search and the observer.
class Standings {
 public:
  /// Starts from the stored trials.
  Standings(const Machine& machine, BackendChoice backend, const Origin& origin, SearchSpace& space, Search& search,
            Database& database, const StoredStudy& study, TrialCounts& counts, const TuneObserver& observe);

  /// By their changes.
  [[nodiscard]] const std::map<Knobs, Trial>& trials() const { return trials_; }
  [[nodiscard]] const Knobs& incumbent() const { return job_.incumbent; }
  /// The stored winner, if it is not in this space.
  [[nodiscard]] const std::optional<Knobs>& outsider() const { return outsider_; }
  /// Whether the stored winner is timed in this run.
  [[nodiscard]] bool has_met_winner() const { return has_met_winner_; }
  [[nodiscard]] Order order(Order::Kind kind, std::vector<Knobs> candidates) const;
  void require_same_machine(const Machine& other) const;

  const Trial& store(const Answer& answer);
  /// Replaces an incumbent that failed, or every worker would fail on it again and again.
  void depose(const Knobs& incumbent, const Timing& failure);
  /// Of the first `count` candidates of a comparison, those that failed lose their trials. Returns whether any did.
  bool overturn_failures(const Answer& answer, std::size_t count);

 private:
  void resume();
  const Trial& remember(Trial trial);
  void overturn(Trial& trial, const Timing& failure);
  void note_if_best(const Trial& trial);
  void report();

  const Machine& machine_;
  SearchSpace& space_;
  Search& search_;
  Database& database_;
  const StoredStudy& study_;
  TrialCounts& counts_;
  const TuneObserver& observe_;
  BackendChoice backend_;
  Job job_;
  std::map<Knobs, double> scales_;  ///< each incumbent's time on the scale of the study
  std::optional<Knobs> outsider_;
  bool has_met_winner_ = false;
  std::map<Knobs, Trial> trials_;
  const Trial* best_ = nullptr;
  std::optional<BenchResult> so_far_;
};

/// Times the fastest trials again, side by side with the incumbent and the space's start, and then the winner with the
/// start and its own baselines. A finalist that fails now loses its trial, and the final is held again. `start_name` is
/// the start's among the baselines.
BenchResult hold_final(Executor& executor, Standings& standings, const SearchSpace& space, const Workload& workload,
                       double bytes_per_us, const char* start_name);

/// Whether a final's winner may replace a stored winner that lies outside its space. True if there is none.
bool beats_outsider(Executor& executor, const Standings& standings, const BenchResult& winner);

}  // namespace megaloom
