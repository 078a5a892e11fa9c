#pragma once

#include <set>

#include "db/database.h"
#include "tuner/search/cost_model.h"
#include "tuner/search/space.h"

namespace megaloom {

/// Ask and tell. The first point is the space's start, and none is offered twice, or once it has been told of. Several
/// may be out at once.
class Search {
 public:
  explicit Search(SearchSpace& space) : space_(space) {}
  virtual ~Search() = default;

  /// Null once the space is spent.
  const Point* ask();
  /// A trial that failed has no measured time.
  void tell(const Observation& trial);
  /// How much of the time over the floor each knob bears on.
  virtual void steer(const std::map<std::string, double>& /*shares*/) {}

 protected:
  /// Null if it has no idea, and then the nearest new point is taken.
  virtual const Point* propose() { return nullptr; }
  virtual void learn(const Observation& /*trial*/) {}
  [[nodiscard]] bool is_new(const Point* point) const { return point != nullptr && !seen_.contains(point->changes); }

  SearchSpace& space_;

 private:
  const Point* nearest_new();

  std::set<Knobs> seen_;
  std::vector<const Point*> by_distance_;
  std::set<const Point*> reached_;
  std::size_t expanded_ = 0;
  std::size_t offered_ = 0;
};

/// What similar studies found.
struct WarmStart {
  std::vector<Knobs> winners;
  std::vector<Observation> trials;
};

std::unique_ptr<Search> guided_search(SearchSpace& space, WarmStart warm, unsigned seed);
/// The controls: each knob drawn evenly; and every point, fewest changes first.
std::unique_ptr<Search> random_search(SearchSpace& space, unsigned seed);
std::unique_ptr<Search> exhaustive_search(SearchSpace& space);

/// From the few studies on the same device, with the same source, that are nearest in batch, context and floor.
WarmStart warm_start(Database& database, const StoredStudy& study, double floor_us);

}  // namespace megaloom
