#include "profiler/timeline/lane_index.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace megaloom::trace {
namespace {

constexpr std::size_t kFanOut = 8;
constexpr Time kLatest = std::numeric_limits<Time>::max();
constexpr std::uint32_t kNoRoot = std::numeric_limits<std::uint32_t>::max();
constexpr double kFoldedRunCells = 11;  // a leaf's spans then have about a cell each
constexpr double kFoldedSpanCells = 2;
constexpr float kMatchBonus = 1e15F;

void add_to(Shares& ns, const Phases& phases) {
  for (const Phase& phase : phases)
    ns[static_cast<std::size_t>(phase.state)] += static_cast<float>(phase.end - phase.start);
}

Vote stronger(Vote first, Vote second) { return second.weight > first.weight ? second : first; }

class Canvas {
 public:
  Canvas(Window window, std::span<Cell> cells)
      : start_(window.start), cells_per_ns_(1 / window.cell_ns), cells_(cells) {
    std::ranges::fill(cells, Cell{});
  }

  [[nodiscard]] bool shows(Time start, Time end) const { return place(end) > 0 && place(start) < size(); }
  [[nodiscard]] double width(Time start, Time end) const { return static_cast<double>(end - start) * cells_per_ns_; }

  void spread(Time start, Time end, const Shares& ns, Vote vote) {
    const float per_ns = 1 / static_cast<float>(end - start);
    const Shares rates = {ns[0] * per_ns, ns[1] * per_ns, ns[2] * per_ns, ns[3] * per_ns, ns[4] * per_ns};
    cover(start, end, vote, [rates](Cell& cell, float part) {
#pragma GCC unroll 5
      for (std::size_t state = 0; state < rates.size(); ++state) cell.shares[state] += rates[state] * part;
    });
  }

  void paint(const Phase& phase, Vote vote) {
    if (phase.start == phase.end) return;
    // Where a wait and the compute of two tasks meet in a cell, the colour is that of the compute.
    if (phase.state != State::kCompute) vote.weight *= 1e-3F;
    cover(phase.start, phase.end, vote,
          [&](Cell& cell, float part) { cell.shares[static_cast<std::size_t>(phase.state)] += part; });
  }

 private:
  [[nodiscard]] double place(Time time) const { return (static_cast<double>(time) - start_) * cells_per_ns_; }
  [[nodiscard]] double size() const { return static_cast<double>(std::ssize(cells_)); }

  template <class Add>
  void cover(Time start, Time end, Vote vote, const Add& add) {
    const double from = std::max(place(start), 0.0);
    const double to = std::min(place(end), size());
    if (from >= to) return;
    const auto touch = [&](int index, double part) {
      add(cells_[index], static_cast<float>(part));
      cells_[index].vote = stronger(cells_[index].vote, vote);
    };
    int index = static_cast<int>(from);
    const int last = static_cast<int>(to);
    if (index == last) return touch(index, to - from);
    touch(index, index + 1 - from);
    while (++index < last) touch(index, 1);
    if (to > last) touch(last, to - last);
  }

  double start_;
  double cells_per_ns_;
  std::span<Cell> cells_;
};

}  // namespace

LaneIndex::LaneIndex(const Trace& trace, Track track) : trace_(trace), track_(track), roots_(trace.workers, kNoRoot) {
  std::vector<std::vector<Run>> runs(trace.workers);
  std::size_t leaves = 0;
  std::span<const Span> rest = trace.spans;
  for (const Step& step : trace.steps) {
    for (std::span<const Span> left = rest.first(step.spans); !left.empty();) {
      const std::size_t count = std::ranges::upper_bound(left, left[0].worker, {}, &Span::worker) - left.begin();
      runs[left[0].worker].push_back({step.start, left.first(count)});
      leaves += count / kFanOut + 1;
      left = left.subspan(count);
    }
    rest = rest.subspan(step.spans);
  }
  nodes_.reserve(leaves + leaves / (kFanOut - 1) + kFanOut * runs.size());
  for (std::size_t worker = 0; worker < runs.size(); ++worker) {
    if (runs[worker].empty()) continue;
    std::size_t level = nodes_.size();
    for (const Run& run : runs[worker]) add_leaves(run);
    while (nodes_.size() - level > 1) add_parents(std::exchange(level, nodes_.size()));
    roots_[worker] = level;
  }
}

void LaneIndex::add_leaves(const Run& run) {
  for (std::size_t first = 0; first < run.spans.size(); first += kFanOut) {
    const Time free_since = first == 0 ? run.step_start : run.spans[first - 1].end();
    Node& leaf =
        nodes_.emplace_back(Node{.start = track_ == Track::kTiles ? free_since : kLatest,
                                 .first = static_cast<std::uint32_t>(&run.spans[first] - trace_.spans.data()),
                                 .count = static_cast<std::uint8_t>(std::min(kFanOut, run.spans.size() - first)),
                                 .is_leaf = true});
    for (std::uint32_t span = leaf.first; span < leaf.first + leaf.count; ++span) {
      const Phases own = phases(leaf, span);
      add_to(leaf.ns, own);
      leaf.start = std::min(leaf.start, own.front().start);
      leaf.end = std::max(leaf.end, own.back().end);
    }
  }
}

void LaneIndex::add_parents(std::size_t level) {
  for (const std::size_t end = nodes_.size(); level < end; level += kFanOut) {
    Node parent = {.start = kLatest,
                   .first = static_cast<std::uint32_t>(level),
                   .count = static_cast<std::uint8_t>(std::min(kFanOut, end - level))};
    for (const Node& child : std::span(nodes_).subspan(level, parent.count)) {
      parent.start = std::min(parent.start, child.start);
      parent.end = std::max(parent.end, child.end);
      std::ranges::transform(parent.ns, child.ns, parent.ns.begin(), std::plus());
    }
    nodes_.push_back(parent);
  }
}

inline Phases LaneIndex::phases(const Node& leaf, std::uint32_t span) const {
  if (track_ == Track::kLoader) return loader_phases(trace_, trace_.spans[span]);
  return tile_phases(trace_, trace_.spans[span], span == leaf.first ? leaf.start : trace_.spans[span - 1].end());
}

inline Vote LaneIndex::vote(const std::vector<bool>& matches, std::uint32_t span) const {
  const std::uint32_t op = trace_.tasks[trace_.spans[span].task].op;
  return {op, static_cast<float>(trace_.spans[span].compute() + 1) * (matches[op] ? kMatchBonus : 1)};
}

template <class Enter, class Visit>
void LaneIndex::walk(std::uint32_t index, const Enter& enter, const Visit& visit) const {
  if (!enter(index)) return;
  const Node& node = nodes_[index];
  for (std::uint32_t child = node.first; child < node.first + node.count; ++child) {
    if (node.is_leaf) {
      visit(child, phases(node, child));
    } else {
      walk(child, enter, visit);
    }
  }
}

LaneIndex::Filter LaneIndex::filter(std::vector<bool> matches) const {
  std::vector<Vote> votes;
  votes.reserve(nodes_.size());
  for (const Node& node : nodes_) {
    Vote best;
    for (std::uint32_t child = node.first; child < node.first + node.count; ++child) {
      best = stronger(best, node.is_leaf ? vote(matches, child) : votes[child]);
    }
    votes.push_back(best);
  }
  return {std::move(matches), std::move(votes)};
}

void LaneIndex::fold(int worker, Window window, const Filter& filter, std::span<Cell> cells) const {
  Canvas canvas(window, cells);
  const auto enter = [&](std::uint32_t index) {
    const Node& node = nodes_[index];
    if (!canvas.shows(node.start, node.end)) return false;
    if (canvas.width(node.start, node.end) >= kFoldedRunCells) return true;
    canvas.spread(node.start, node.end, node.ns, filter.votes[index]);
    return false;
  };
  const auto visit = [&](std::uint32_t span, const Phases& own) {
    const Vote its_vote = vote(filter.matches, span);
    if (canvas.width(own.front().start, own.back().end) >= kFoldedSpanCells) {
      for (const Phase& phase : own) canvas.paint(phase, its_vote);
      return;
    }
    Shares ns{};
    add_to(ns, own);
    canvas.spread(own.front().start, own.back().end, ns, its_vote);
  };
  if (roots_[worker] != kNoRoot) walk(roots_[worker], enter, visit);
}

std::vector<LaneIndex::Hit> LaneIndex::between(int worker, Time start, Time end, Time shortest) const {
  std::vector<Hit> hits;
  const auto counts = [&](const auto& one) {
    return one.end > start && one.start < end && one.end - one.start >= shortest;
  };
  const auto visit = [&](std::uint32_t span, const Phases& own) {
    for (const Phase& phase : own) {
      if (counts(phase)) hits.push_back({&trace_.spans[span], phase});
    }
  };
  if (roots_[worker] != kNoRoot)
    walk(roots_[worker], [&](std::uint32_t index) { return counts(nodes_[index]); }, visit);
  return hits;
}

}  // namespace megaloom::trace
