#include "profiler/trace/trace.h"

#include <fmt/core.h>

#include "core/ir/print.h"
#include "core/ir/resolve.h"
#include "core/support/text.h"

namespace megaloom::trace {

std::string Trace::worker_name(int worker, bool brief) const {
  if (provenance.ranks < 2 || workers % provenance.ranks != 0) return fmt::format("SM {}", worker);
  const int each = workers / provenance.ranks;
  return fmt::format(fmt::runtime(brief ? "R{} SM {}" : "rank {} SM {}"), worker / each, worker % each);
}

std::string Trace::task_name(std::uint32_t task) const {
  const Operator& op = operators[tasks[task].op];
  return fmt::format("{}({})", op.name, join(std::span(tasks[task].at).first(op.rank), ","));
}

std::string Trace::event_name(std::uint32_t event) const {
  return fmt::format("{}[{}]", event_tensors[events[event].tensor].name, events[event].index);
}

void Trace::add_step(std::vector<Span> step_spans, Time start, Time kernel) {
  std::ranges::sort(step_spans, {},
                    [](const Span& span) { return std::tuple(span.worker, span.picked_up, span.task); });
  Step step = {start, start, kernel, std::ssize(step_spans)};
  for (const Span& span : step_spans) step.end = std::max(step.end, span.end());
  steps.push_back(step);
  spans.insert(spans.end(), step_spans.begin(), step_spans.end());
}

Trace outline(const Plan& symbolic) {
  const Plan plan = resolve(symbolic);
  Trace trace = {.provenance = {.batch = plan.target.batch,
                                .context = plan.target.context,
                                .sequences = plan.target.sequences,
                                .ranks = symbolic.ranks.count(),
                                .gpus = symbolic.ranks.gpus(),
                                .capability = plan.target.arch.capability,
                                .stand_in = plan.target.arch.stand_in},
                 .knobs = plan.chosen_knobs(),
                 .workers = static_cast<int>(plan.queues.size())};
  for (const TaskGrid& grid : plan.grids) {
    trace.operators.push_back({grid.name, grid.role, grid.tile.name, static_cast<int>(grid.shape.size())});
    trace.operators.back().has_blocks = grid.has_blocks();
    trace.operators.back().shape = print_shape(grid.shape);
    if (grid.group_use != GroupUse::kMakes) continue;
    trace.operators.back().loads = plan.loads(grid.grouping);
    trace.provenance.routing = plan.target.routing.name();
  }
  for (const auto& events : plan.event_tensors) {
    const auto maps_of = [&](const std::vector<Edge>& edges) {
      std::vector<EdgeMap> maps;
      maps.reserve(edges.size());
      for (const Edge& edge : edges)
        maps.push_back({static_cast<std::uint32_t>(edge.grid), print_edge_map(plan, events, edge)});
      return maps;
    };
    trace.event_tensors.push_back({events.name, events.lowering == Lowering::kInData, print_shape(events),
                                   maps_of(events.notifiers), maps_of(events.waiters)});
  }
  for (const auto& event : plan.events) {
    trace.events.push_back({static_cast<std::uint32_t>(event.tensor), static_cast<std::uint32_t>(event.index)});
  }
  const std::vector<int64_t> streamed = plan.streamed_bytes();
  for (const auto& task : plan.tasks) {
    trace.operators[task.grid].dynamic = plan.ready_queue_of(static_cast<TaskId>(trace.tasks.size())) >= 0;
    trace.tasks.push_back({streamed[trace.tasks.size()], static_cast<std::uint32_t>(task.grid), task.at,
                           static_cast<std::uint32_t>(trace.links.size()),
                           static_cast<std::uint16_t>(task.waits.size()),
                           static_cast<std::uint16_t>(task.notifies.size())});
    trace.links.insert(trace.links.end(), task.waits.begin(), task.waits.end());
    trace.links.insert(trace.links.end(), task.notifies.begin(), task.notifies.end());
  }
  return trace;
}

std::string describe_step(const Trace& trace) {
  const Provenance& origin = trace.provenance;
  const bool reads_context =
      trace.runs(Attention::kName) || trace.runs(ChunkAttention::kName) || trace.runs(LatentAttention::kName);
  if (origin.drafts > 0)
    return fmt::format("batch {} with {} drafts each, context {}", origin.sequences, origin.drafts, origin.context);
  return fmt::format("{} {}{}", origin.is_prompt() ? "prompt" : "batch", origin.batch,
                     reads_context ? fmt::format(", context {}", origin.context) : "");
}

std::string describe_gpus(const Provenance& origin) {
  if (origin.gpus > 1) return fmt::format("{} x {}", origin.gpus, origin.device);
  return origin.ranks > 1 ? fmt::format("{}, shared by {} ranks", origin.device, origin.ranks) : origin.device;
}

}  // namespace megaloom::trace
