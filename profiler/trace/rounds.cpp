#include "profiler/trace/rounds.h"

#include <fmt/core.h>

namespace megaloom::trace {
namespace {

template <class List>
std::uint32_t size_of(const List& list) {
  return static_cast<std::uint32_t>(list.size());
}

void append_plan(Trace& whole, const Trace& part, const std::string& prefix, const std::string& role_prefix) {
  const std::uint32_t first_op = size_of(whole.operators);
  for (Task task : part.tasks) {
    task.op += first_op;
    task.first_link += size_of(whole.links);
    whole.tasks.push_back(task);
  }
  for (const std::uint32_t event : part.links) whole.links.push_back(event + size_of(whole.events));
  for (const auto& [tensor, index] : part.events)
    whole.events.push_back({tensor + size_of(whole.event_tensors), index});
  for (EventTensor tensor : part.event_tensors) {
    tensor.name.insert(0, prefix);
    for (std::vector<EdgeMap>* maps : {&tensor.notifiers, &tensor.waiters}) {
      for (EdgeMap& map : *maps) map.op += first_op;
    }
    whole.event_tensors.push_back(std::move(tensor));
  }
  for (Operator op : part.operators) {
    op.name.insert(0, prefix);
    op.role.insert(0, role_prefix);
    whole.operators.push_back(std::move(op));
  }
}

/// Returns when the next launch can start.
Time append_spans(std::vector<Span>& spans, const Trace& part, std::size_t index, std::uint32_t first_task,
                  Time start) {
  std::span<const Span> rest = part.spans;
  for (const Step& earlier : std::span(part.steps).first(index)) rest = rest.subspan(earlier.spans);
  const Step& step = part.steps[index];
  for (Span span : rest.first(step.spans)) {
    span.picked_up += start - step.start;
    span.task += first_task;
    spans.push_back(span);
  }
  return start + std::max(step.kernel, step.end - step.start);
}

}  // namespace

Trace join_round(const Trace& drafter, int drafts, const Trace& check) {
  Trace round = {.provenance = check.provenance,
                 .knobs = check.knobs,
                 .workers = check.workers,
                 .dropped = drafter.dropped + check.dropped,
                 .notices = check.notices};
  round.provenance.traced_us += drafts * drafter.provenance.traced_us;
  round.provenance.untraced_us += drafts * drafter.provenance.untraced_us;
  for (int draft = 1; draft <= drafts; ++draft) append_plan(round, drafter, fmt::format("draft{}.", draft), "draft_");
  append_plan(round, check, "", "");

  Time now = 0;
  for (std::size_t step = 0; step < check.steps.size(); ++step) {
    const Time start = now;
    std::vector<Span> spans;
    for (int part = 0; part <= drafts; ++part)
      now = append_spans(spans, part < drafts ? drafter : check, step, part * size_of(drafter.tasks), now);
    round.add_step(std::move(spans), start);
  }
  return round;
}

}  // namespace megaloom::trace
