#pragma once

#include <string>

#include "core/ir/plan.h"

namespace megaloom {

/// "layers.3.down(17)"
std::string task_name(const Plan& plan, TaskId task);
/// "layers.3.qkv[5]"
std::string event_name(const Plan& plan, EventId event);

/// "[tokens, 16]"
std::string print_shape(const std::vector<Extent>& shape);
std::string print_shape(const EventTensor& events);
/// "[:, 16i:+16]": the part of the payload whose events task (i, j, k) reaches.
std::string print_edge_map(const Plan& plan, const EventTensor& events, const Edge& edge);

/// "bf16", or "int4(1x128)".
std::string type_name(const Tensor& tensor);
std::string print_graph(const Graph& graph);
std::string print_grids(const Plan& plan);
std::string print_event_tensors(const Plan& plan);
std::string print_tasks(const Plan& plan);
std::string print_queues(const Plan& plan);
std::string print_memory(const Plan& plan);
/// The knobs and the symbolic half of the plan.
std::string print_plan(const Plan& plan);

}  // namespace megaloom
