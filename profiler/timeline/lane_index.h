#pragma once

#include "profiler/timeline/phases.h"

namespace megaloom::trace {

/// Indexed by State. What the five leave is idle.
using Shares = std::array<float, static_cast<std::size_t>(State::kIdle)>;

/// Which operator stands for several: one that matches the filter, and then the one that computes longest.
struct Vote {
  std::uint32_t op = 0;
  float weight = 0;
};

/// One pixel of one lane.
struct Cell {
  Shares shares{};
  Vote vote;
};

/// Where a row of cells lies in time.
struct Window {
  double start = 0;
  double cell_ns = 1;
};

/// The spans of every lane in a tree of sums, so that drawing costs the same at any zoom and any size of trace.
class LaneIndex {
 public:
  /// The trace must outlive it.
  LaneIndex(const Trace& trace, Track track);

  struct Filter {
    std::vector<bool> matches;  ///< by operator
    std::vector<Vote> votes;    ///< by node
  };
  /// Takes a pass over all spans. In return, a match stays in sight however far the view zooms out.
  [[nodiscard]] Filter filter(std::vector<bool> matches) const;

  /// Fills the cells with the share of each state. Runs of spans under 11 cells wide are spread evenly over them.
  void fold(int worker, Window window, const Filter& filter, std::span<Cell> cells) const;

  struct Hit {
    const Span* span;
    Phase phase;
  };
  /// The phases that overlap a stretch of time and last at least `shortest`.
  [[nodiscard]] std::vector<Hit> between(int worker, Time start, Time end, Time shortest = 1) const;

 private:
  /// A worker's spans in one step.
  struct Run {
    Time step_start;
    std::span<const Span> spans;
  };

  /// Its children are consecutive spans of a run, or consecutive nodes.
  struct Node {
    Time start = 0;
    Time end = 0;
    Shares ns{};
    std::uint32_t first = 0;
    std::uint8_t count = 0;
    bool is_leaf = false;
  };

  void add_leaves(const Run& run);
  /// For the nodes from `level` on.
  void add_parents(std::size_t level);
  [[nodiscard]] Phases phases(const Node& leaf, std::uint32_t span) const;
  [[nodiscard]] Vote vote(const std::vector<bool>& matches, std::uint32_t span) const;
  /// Descends into the nodes for which `enter(index)` holds, and calls `visit(span, phases)` under the leaves.
  template <class Enter, class Visit>
  void walk(std::uint32_t index, const Enter& enter, const Visit& visit) const;

  const Trace& trace_;
  Track track_;
  std::vector<Node> nodes_;           ///< children before parents
  std::vector<std::uint32_t> roots_;  ///< by worker
};

}  // namespace megaloom::trace
