#pragma once

#include "profiler/trace/trace.h"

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

OperatorGraph operator_graph(const Trace& trace);

}  // namespace megaloom::trace
