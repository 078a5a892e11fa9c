#pragma once

#include <optional>
#include <random>
#include <set>

#include "core/ir/knobs.h"

namespace megaloom {

/// Local search behind ask and tell. It starts from the defaults, tries every change of one knob around the best
/// candidate so far, and then changes of two. A candidate pins only what it changes, so dependent defaults follow.
class Search {
 public:
  Search(Knobs pinned, unsigned seed) : pinned_(std::move(pinned)), random_(seed) {}

  /// Nothing once the neighbourhood of the best is exhausted.
  std::optional<Knobs> ask();
  /// Reports a candidate, with the knobs that compiling it met. One that failed has no time.
  void tell(const Knobs& candidate, const std::vector<Knob>& space, std::optional<double> microseconds);

 private:
  struct Move {
    std::string knob;
    std::string value;
  };

  Knobs pinned_;
  std::mt19937 random_;
  std::set<Knobs> asked_;
  Knobs best_;
  std::optional<double> best_time_;
  std::vector<Move> moves_;
  std::map<std::pair<std::string, std::string>, int> tries_;
};

}  // namespace megaloom
