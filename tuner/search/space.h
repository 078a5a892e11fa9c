#pragma once

#include <mutex>

#include "core/ir/plan.h"
#include "profiler/simulator/calibration.h"

namespace megaloom {

/// A candidate that compiles.
struct Point {
  Knobs changes;            ///< from the defaults, which follow them: so these alone name it
  Knobs knobs;              ///< all of them
  std::vector<Knob> asked;  ///< by its compilation
};

struct Move {
  std::string knob;
  std::string value;

  auto operator<=>(const Move&) const = default;
};

/// The knobs to search, each with its values, or none for the usual ones. Empty for all knobs.
using Varied = std::map<std::string, std::vector<std::string>>;

/// The candidates for one shape. Its knobs are those that compiling asks for, and its constraints whatever compiling
/// refuses. Points are remembered, and live as long as the space.
class SearchSpace {
 public:
  /// Throws, naming the constraint, if the pins allow nothing or a varied knob has no value that works.
  SearchSpace(const Graph& graph, Target target, Knobs pinned, Varied varied, Calibration card);

  /// The defaults, under the pins.
  [[nodiscard]] const Point& start() const { return *start_; }
  [[nodiscard]] bool is_whole() const { return pinned_.empty() && varied_.empty(); }
  /// Whether a stored trial lies in it.
  [[nodiscard]] bool holds(const Knobs& knobs, const Knobs& changes) const;
  /// The other values of each knob that may change.
  [[nodiscard]] std::vector<Move> moves(const Point& point) const;
  /// The changes after a move, which may break a constraint.
  [[nodiscard]] static Knobs moved(const Point& point, const Move& move);

  // These may be called from several threads.
  /// Null if a constraint forbids it.
  const Point* find(const Knobs& changes);
  /// By the simulator.
  double predicted_us(const Point& point);
  [[nodiscard]] bool is_predicted(const Knobs& changes) const;
  [[nodiscard]] Plan plan(Knobs changes) const;

 private:
  void check_varied(const std::string& knob, const std::vector<std::string>& values);

  const Graph& graph_;
  Target target_;
  Knobs pinned_;
  Varied varied_;
  Calibration card_;
  mutable std::mutex mutex_;
  std::map<Knobs, Point> points_;
  std::map<Knobs, const Point*> found_;
  std::map<Knobs, double> predictions_;
  const Point* start_ = nullptr;
};

}  // namespace megaloom
