#include "core/ir/print.h"

#include <fmt/core.h>

#include <span>

#include "core/support/text.h"
#include "manifest/format_names.h"

namespace megaloom {
namespace {

template <class Enum, class... Names>
const char* name_of(Enum value, Names... names) {
  return std::array<const char*, sizeof...(names)>{names...}.at(static_cast<std::size_t>(value));
}

std::string print(const Graph& graph, const View& view) {
  if (view == graph.whole(view.tensor)) return graph[view].name;
  return fmt::format("{}[{}:{}]", graph[view].name, view.offset, view.offset + view.width);
}

/// ":", "64:128", "i", or "64+16j:+16" for 16 elements from 64 + 16 j on.
std::string print(const Span& span) {
  if (span.length == Span::kUnbounded) return ":";
  if (span.axis < 0) return fmt::format("{}:{}", span.offset, span.offset + span.length);
  const std::string offset = span.offset == 0 ? "" : fmt::format("{}+", span.offset);
  const char axis = static_cast<char>('i' + span.axis);
  return span.length == 1 ? offset + axis : fmt::format("{0}{1}{2}:+{1}", offset, span.length, axis);
}

std::string print(const Region& region) {
  return "[" + join(region, ", ", [](const Span& span) { return print(span); }) + "]";
}

std::string print(const EventTensor::Axis& axis) {
  if (axis.block == Span::kUnbounded) return "1";
  return axis.block == 1 ? axis.extent.text() : fmt::format("{}/{}", axis.extent.text(), axis.block);
}

std::string print_count(const Plan& plan, const EventTensor& events) {
  if (!events.grouping) return "";
  return fmt::format("; event g counts {} x ({}.first[g+1] - first[g])",
                     plan.grids[events.notifiers.front().grid].tasks_per_block(),
                     plan.graph[events.grouping.table].name);
}

}  // namespace

std::string task_name(const Plan& plan, TaskId task) {
  const TaskGrid& grid = plan.grids[plan.tasks[task].grid];
  return fmt::format("{}({})", grid.name, join(std::span(plan.tasks[task].at).first(grid.shape.size()), ","));
}

std::string event_name(const Plan& plan, EventId event) {
  return fmt::format("{}[{}]", plan.event_tensors[plan.events[event].tensor].name, plan.events[event].index);
}

std::string print_shape(const std::vector<Extent>& shape) {
  return "[" + join(shape, ", ", [](const Extent& extent) { return extent.text(); }) + "]";
}

std::string print_shape(const EventTensor& events) {
  if (events.grouping) return fmt::format("[{}]", events.grouping.groups);
  if (events.ranks > 1)
    return fmt::format("[{} ranks{}]", events.ranks,
                       join(events.axes, "", [](const auto& axis) { return ", " + print(axis); }));
  return "[" + join(events.axes, ", ", [](const auto& axis) { return print(axis); }) + "]";
}

std::string print_edge_map(const Plan& plan, const EventTensor& events, const Edge& edge) {
  if (events.ranks > 1) {
    return fmt::format("[{}{}]", std::ranges::count(events.notifiers, edge) > 0 ? "rank i" : "its rank",
                       join(edge.region, "", [](const Span& span) { return ", " + print(span); }));
  }
  if (!events.grouping) return print(edge.region);
  if (plan.grids[edge.grid].has_blocks()) return "[group of block i]";
  return fmt::format("[{}[{}, :]]", plan.graph[events.grouping.keys].name, print(edge.region[0]));
}

std::string type_name(const Tensor& tensor) {
  return tensor.format.is_plain() ? name_of(tensor.type, "bf16", "f32", "i32", "fp8")
                                  : megaloom::name_of(tensor.format);
}

std::string print_graph(const Graph& graph) {
  std::string text;
  // In the order of their use, so that a model and its graph file print alike and share their trials.
  std::vector<bool> printed(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    std::vector<View> views = node.inputs();
    std::ranges::copy(node.outputs(), std::back_inserter(views));
    for (const View& view : views) {
      const Tensor& tensor = graph[view];
      if (printed[view.tensor]) continue;
      printed[view.tensor] = true;
      text += fmt::format("{} {}: {}{}\n",
                          name_of(tensor.kind, "input", "output", "activation", "weight", "constant", "cache", "table"),
                          tensor.name, type_name(tensor), print_shape(tensor.shape));
    }
  }
  for (const Node& node : graph.nodes) {
    const std::string inputs = join(node.inputs(), ", ", [&](const View& view) { return print(graph, view); });
    const std::string outputs = join(node.outputs(), ", ", [&](const View& view) { return print(graph, view); });
    std::visit(
        [&](const auto& op) {
          const std::string attributes = op.attributes();
          text +=
              fmt::format("{} = {}({}){}{}\n", outputs, op.kName, inputs, attributes.empty() ? "" : " ", attributes);
        },
        node.op);
  }
  return text;
}

std::string print_grids(const Plan& plan) {
  std::string text;
  for (const TaskGrid& grid : plan.grids) {
    text += fmt::format("{}: {} tasks of {}\n", grid.name, print_shape(grid.shape), grid.tile.name);
    if (grid.has_blocks()) text += fmt::format("  i is a block of {}, or void\n", plan.graph[grid.grouping.table].name);
    for (const Access& access : grid.accesses) {
      text += fmt::format("  {:7} {}{}\n",
                          name_of(access.mode, "read", "write", "stream", "append", "update", "scatter", "gather"),
                          plan.graph.tensors[access.tensor].name, print(access.region));
    }
  }
  return text;
}

std::string print_event_tensors(const Plan& plan) {
  std::string text;
  for (const EventTensor& events : plan.event_tensors) {
    text += fmt::format("{}: {} events, {}{}\n", events.name, print_shape(events),
                        name_of(events.lowering, "counter", "in-data"), print_count(plan, events));
    for (const Edge& edge : events.notifiers) {
      text += fmt::format("  notify {} -> {}\n", plan.grids[edge.grid].name, print_edge_map(plan, events, edge));
    }
    for (const Edge& edge : events.waiters) {
      const TaskGrid& waiter = plan.grids[edge.grid];
      text += events.grouping && waiter.has_blocks()
                  ? fmt::format("  wait   {} <- event g releases blocks first[g]:first[g+1]\n", waiter.name)
                  : fmt::format("  wait   {} -> {}\n", waiter.name, print_edge_map(plan, events, edge));
    }
  }
  return text;
}

std::string print_tasks(const Plan& plan) {
  std::string text;
  for (TaskId id = 0; id < std::ssize(plan.tasks); ++id) {
    text += fmt::format("task {} {}: waits [{}] notifies [{}]\n", id, task_name(plan, id),
                        join(plan.tasks[id].waits, " "), join(plan.tasks[id].notifies, " "));
  }
  for (EventId id = 0; id < std::ssize(plan.events); ++id) {
    const auto range = [](Interval tasks) { return fmt::format("{}:{}", tasks.begin, tasks.end); };
    text += fmt::format("event {} {}: count {}, releases tasks [{}]\n", id, event_name(plan, id), plan.events[id].count,
                        join(plan.events[id].consumers, " ", range));
  }
  return text;
}

std::string print_queues(const Plan& plan) {
  const auto entry_name = [&](TaskId task) {
    return task < 0 ? fmt::format("drain({})", drained_queue(task)) : task_name(plan, task);
  };
  std::string text;
  for (std::size_t worker = 0; worker < plan.queues.size(); ++worker) {
    text += fmt::format("SM {}: {}\n", worker, join(plan.queues[worker], " ", entry_name));
  }
  for (std::size_t queue = 0; queue < plan.dynamic.queues.size(); ++queue) {
    const auto [begin, end] = plan.dynamic.queues[queue];
    text += fmt::format("ready queue {}: tasks {}:{}\n", queue, begin, end);
  }
  for (std::size_t index = 0; index < plan.dynamic.gates.size(); ++index) {
    const Gate& gate = plan.dynamic.gates[index];
    text += fmt::format("gate {}: {}, of {} arrivals, for {} tasks from {} in queue {}\n", index,
                        name_of(gate.kind, "fixed", "after blocks", "per group", "sizes", "trims"), gate.count,
                        gate.tasks.size(), task_name(plan, gate.tasks.front()), gate.queue);
  }
  return text;
}

std::string print_memory(const Plan& plan) {
  const MemoryLayout& memory = plan.memory;
  std::string text = fmt::format("shared: {} B scratch, {} ring stages of {} B\n", plan.shared.scratch_bytes,
                                 plan.shared.ring_pages, plan.shared.page_bytes);
  text +=
      fmt::format("weights: {} B\ncache: {} B a token\nexchange: {} B\nworkspace: {} B\nmailbox: 2 x {} B a token\n",
                  memory.weight_bytes, memory.cache_bytes_per_token, memory.exchange_bytes, memory.workspace_bytes,
                  memory.mailbox_row_bytes);
  for (std::size_t id = 0; id < memory.tensors.size(); ++id) {
    const auto& [space, offset, row_stride] = memory.tensors[id];
    if (space == Space::kNone) continue;
    text += fmt::format("{}: {} + {}\n", plan.graph.tensors[id].name,
                        name_of(space, "", "weights", "cache", "exchange", "workspace", "mailbox"), offset);
  }
  return text;
}

std::string print_plan(const Plan& plan) {
  return fmt::format(
      "# {} SMs, batch up to {}, tuned for context {}\n{}\n\n# Task grids\n{}\n# Event tensors\n{}\n# Memory\n{}",
      plan.target.workers, plan.target.batch, plan.target.context, to_text(plan.chosen_knobs()), print_grids(plan),
      print_event_tensors(plan), print_memory(plan));
}

}  // namespace megaloom
