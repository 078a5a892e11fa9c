#include "tuner/search/search.h"

#include <random>

#include "core/support/parallel.h"

namespace megaloom {
namespace {

class RandomSearch : public Search {
 public:
  RandomSearch(SearchSpace& space, unsigned seed) : Search(space), random_(seed) {}

 private:
  const Point* propose() override {
    for (int attempt = 0; attempt < 100; ++attempt) {
      if (const Point* point = draw(); is_new(point)) return point;
    }
    return nullptr;
  }

  /// A knob decides which later ones exist, so they are drawn in the order that the compiler meets them.
  const Point* draw() {
    const Point* point = &space_.start();
    for (std::size_t index = 0; index < point->asked.size(); ++index) {
      std::vector<Move> moves = space_.moves(*point);
      std::erase_if(moves, [&](const Move& move) { return move.knob != point->asked[index].name; });
      const std::size_t pick = random_() % (moves.size() + 1);
      if (const Point* next = pick < moves.size() ? space_.find(SearchSpace::moved(*point, moves[pick])) : nullptr)
        point = next;
    }
    return point;
  }

  std::mt19937 random_;
};

}  // namespace

const Point* Search::ask() {
  const Point* point = is_new(&space_.start()) ? &space_.start() : propose();
  if (!is_new(point)) point = nearest_new();
  if (point != nullptr) seen_.insert(point->changes);
  return point;
}

void Search::tell(const Observation& trial) {
  seen_.insert(trial.changes);
  learn(trial);
}

const Point* Search::nearest_new() {
  if (reached_.insert(&space_.start()).second) by_distance_.push_back(&space_.start());
  while (true) {
    for (; offered_ < by_distance_.size(); ++offered_) {
      if (is_new(by_distance_[offered_])) return by_distance_[offered_];
    }
    if (expanded_ == by_distance_.size()) return nullptr;
    const Point& from = *by_distance_[expanded_++];
    const std::vector<Move> moves = space_.moves(from);
    std::vector<const Point*> neighbours(moves.size());
    parallel_for(std::ssize(moves), [&](int64_t index) {
      neighbours[index] = space_.find(SearchSpace::moved(from, moves[index]));
      if (is_new(neighbours[index])) space_.predicted_us(*neighbours[index]);  // its trial will store it
    });
    for (const Point* point : neighbours) {
      if (point != nullptr && reached_.insert(point).second) by_distance_.push_back(point);
    }
  }
}

std::unique_ptr<Search> random_search(SearchSpace& space, unsigned seed) {
  return std::make_unique<RandomSearch>(space, seed);
}
std::unique_ptr<Search> exhaustive_search(SearchSpace& space) { return std::make_unique<Search>(space); }

}  // namespace megaloom
