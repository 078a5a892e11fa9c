// Looks one move away from the best points so far, and from those that the model expects to be better still. Takes the
// one that could be fastest: the model's estimate, less its doubt. Simulating is dear, so a move's last simulated
// effect stands in until a candidate comes to the top.

#include <algorithm>
#include <cmath>
#include <random>
#include <thread>

#include "core/support/parallel.h"
#include "tuner/search/search.h"

namespace megaloom {
namespace {

class GuidedSearch : public Search {
 public:
  GuidedSearch(SearchSpace& space, WarmStart warm, unsigned seed)
      : Search(space), warm_(std::move(warm)), random_(seed) {}

  void steer(const std::map<std::string, double>& shares) override { stalls_ = shares; }

 private:
  static constexpr std::size_t kParents = 3;
  static constexpr std::size_t kMostObservations = 240;
  static constexpr double kOptimism = 1;       // deviations
  static constexpr double kStallGain = 0.03;   // hoped for from a knob that bears on all the time over the floor
  static constexpr double kPerChange = 0.001;  // so that changes which do nothing do not pile up
  static constexpr double kJitter = 0.001;
  static constexpr double kFailure = 1.15;  // what a failed trial counts as, over the best

  struct Candidate {
    const Point* parent;
    Move move;
    Knobs changes;
    double score = 0;
    double log_us = 0;
  };

  static double penalty(const Knobs& changes) { return kPerChange * static_cast<double>(changes.size()); }

  void learn(const Observation& trial) override {
    if (trial.predicted_us > 0) trials_.push_back(trial);
    if (trial.measured_us > 0) ranked_.emplace(trial.measured_us * std::exp(penalty(trial.changes)), trial.changes);
    for (const auto& [knob, value] : trial.changes) tried_.insert({knob, value});
  }

  const Point* propose() override {
    while (!warm_.winners.empty()) {
      const Point* point = adopt(warm_.winners.front());
      warm_.winners.erase(warm_.winners.begin());
      if (is_new(point)) return point;
    }
    const CostModel model(observations());
    std::vector<Candidate> pool;
    for (auto best = ranked_.begin();
         best != ranked_.end() && std::distance(ranked_.begin(), best) < static_cast<int>(kParents); ++best) {
      if (const Point* parent = space_.find(best->second)) add_neighbours(*parent, model, pool);
    }
    if (pool.empty()) add_neighbours(space_.start(), model, pool);
    // Gains of different knobs mostly add up, so there is no need to measure every point on the way.
    const Point* reached = pool.empty() ? nullptr : pool.front().parent;
    for (int step = 0; step < 2 && reached != nullptr; ++step) {
      const double log_us =
          model.estimate(reached->changes, space_.predicted_us(*reached)).log_us + penalty(reached->changes);
      const Candidate* hope = best_of(pool, model, &Candidate::log_us);
      if (hope == nullptr || hope->log_us >= log_us) break;
      reached = space_.find(hope->changes);
      add_neighbours(*reached, model, pool);
    }
    const Candidate* choice = best_of(pool, model, &Candidate::score);
    if (choice == nullptr) return nullptr;
    tried_.insert(choice->move);
    return space_.find(choice->changes);
  }

  /// As many of another study's changes as this space allows.
  const Point* adopt(const Knobs& changes) {
    const Point* point = &space_.start();
    for (const auto& [knob, value] : changes) {
      const Point* next = space_.find(SearchSpace::moved(*point, {knob, value}));
      if (next != nullptr && space_.holds(next->knobs, next->changes)) point = next;
    }
    return point;
  }

  /// The start comes first. Of a long history, the model gets the best and the latest.
  std::vector<Observation> observations() {
    const double best_us = ranked_.empty() ? space_.predicted_us(space_.start()) : ranked_.begin()->first;
    const double good_us =
        ranked_.empty()
            ? 0
            : std::next(ranked_.begin(), static_cast<int>(std::min(ranked_.size(), kMostObservations / 2)) - 1)->first;
    std::vector<Observation> all;
    for (std::size_t index = 0; index < trials_.size(); ++index) {
      Observation trial = trials_[index];
      if (trial.measured_us == 0) trial.measured_us = kFailure * best_us;
      if (index == 0 || index + kMostObservations / 2 >= trials_.size() ||
          (trial.measured_us <= good_us && all.size() < kMostObservations))
        all.push_back(std::move(trial));
    }
    if (all.empty()) all.push_back({space_.start().changes, best_us, best_us});
    all.insert(all.end(), warm_.trials.begin(), warm_.trials.end());
    return all;
  }

  void add_neighbours(const Point& parent, const CostModel& model, std::vector<Candidate>& pool) {
    for (const Move& move : space_.moves(parent)) {
      Candidate candidate = {&parent, move, SearchSpace::moved(parent, move)};
      if (rate(candidate, model)) pool.push_back(std::move(candidate));
    }
  }

  /// Returns false if it is not allowed, or not new.
  bool rate(Candidate& candidate, const CostModel& model) {
    const double parent_us = space_.predicted_us(*candidate.parent);
    if (space_.is_predicted(candidate.changes)) {
      const Point* point = space_.find(candidate.changes);
      if (!is_new(point)) return false;
      effects_[candidate.move] = space_.predicted_us(*point) / parent_us;
    }
    const auto effect = effects_.find(candidate.move);
    const auto [log_us, deviation] =
        model.estimate(candidate.changes, parent_us * (effect == effects_.end() ? 1 : effect->second));
    const auto stall = tried_.contains(candidate.move) ? stalls_.end() : stalls_.find(candidate.move.knob);
    candidate.log_us = log_us + penalty(candidate.changes);
    candidate.score = candidate.log_us - kOptimism * deviation -
                      (stall == stalls_.end() ? 0 : kStallGain * stall->second) +
                      kJitter * static_cast<double>(random_()) / std::mt19937::max();
    return true;
  }

  /// Simulates from the top of the pool until a simulated candidate stays there.
  const Candidate* best_of(std::vector<Candidate>& pool, const CostModel& model, double Candidate::* key) {
    const std::size_t batch = std::max(std::thread::hardware_concurrency() / 2, 2U);
    while (true) {
      // A candidate may have been simulated since it was rated, as a twin or a parent, and so turn out not to be new.
      std::erase_if(pool, [&](Candidate& candidate) {
        return space_.is_predicted(candidate.changes) && !rate(candidate, model);
      });
      std::ranges::sort(pool, {}, key);
      if (pool.empty() || space_.is_predicted(pool[0].changes)) break;
      parallel_for(static_cast<int64_t>(std::min(batch, pool.size())), [&](int64_t index) {
        if (const Point* point = space_.find(pool[index].changes)) space_.predicted_us(*point);
      });
    }
    return pool.empty() ? nullptr : pool.data();
  }

  WarmStart warm_;
  std::mt19937 random_;
  std::vector<Observation> trials_;
  std::multimap<double, Knobs> ranked_;
  std::set<Move> tried_;
  std::map<Move, double> effects_;  ///< on the simulated time
  std::map<std::string, double> stalls_;
};

}  // namespace

std::unique_ptr<Search> guided_search(SearchSpace& space, WarmStart warm, unsigned seed) {
  return std::make_unique<GuidedSearch>(space, std::move(warm), seed);
}

}  // namespace megaloom
