#pragma once

#include "profiler/timeline/lane_index.h"
#include "profiler/trace/analysis.h"
#include "profiler/trace/curve.h"

namespace megaloom::trace {

/// How an operator's tasks reach the events of one event tensor.
struct GraphEdge {
  std::uint32_t op = 0;
  std::string map;      ///< as the compiler prints it
  int most_events = 0;  ///< that one task reaches
};

struct EventNode {
  int events = 0;
  std::vector<GraphEdge> notifiers;
  std::vector<GraphEdge> waiters;
};

/// Indexed like the trace's operators and event tensors.
struct OperatorGraph {
  std::vector<int> tasks;
  std::vector<EventNode> event_tensors;
};

/// The operators that are drawn in full.
struct Emphasis {
  LaneIndex::Filter tiles;
  LaneIndex::Filter loaders;
};

/// A trace with all that drawing it needs. It never changes, so threads may share it.
struct Timeline {
  explicit Timeline(Trace recorded);
  /// With only this stretch on show.
  Timeline(Trace recorded, std::pair<Time, Time> stretch) : Timeline(std::move(recorded)) {
    std::tie(start, end) = stretch;
  }
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;

  [[nodiscard]] const LaneIndex& lanes(Track track) const { return track == Track::kTiles ? tiles : loaders; }
  [[nodiscard]] Emphasis emphasize(const std::vector<bool>& operators) const;
  [[nodiscard]] StepView view(std::size_t step) const;
  [[nodiscard]] std::size_t step_of(const Span& span) const;
  /// The last step that has begun by then, or the first.
  [[nodiscard]] std::size_t step_at(Time time) const;

  Trace trace;
  Analysis analysis;
  LaneIndex tiles;
  LaneIndex loaders;
  Emphasis everything;
  OperatorGraph graph;
  Time start = 0;
  Time end = 0;
  std::vector<std::span<const Span>> step_spans;
  std::vector<Segment> critical_paths;  ///< of one step after another
  Curve busy;                           ///< SMs that compute
  Curve memory;                         ///< bytes per microsecond
};

}  // namespace megaloom::trace
