#include <fmt/format.h>

#include "profiler/trace/export.h"
#include "profiler/trace/step_view.h"

namespace megaloom::trace {

std::string csv_text(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  const bool is_formula =
      first != std::string_view::npos && std::string_view("=+-@").find(text[first]) != std::string_view::npos;
  std::string cell = is_formula ? "\"'" : "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string to_csv(const Trace& trace) {
  std::string text =
      "source,step,worker,task,role,bytes,picked_up_ns,inputs_ready_ns,weights_ready_ns,finished_ns,signalled_ns,"
      "weight_wait_ns,load_start_ns,load_end_ns,last_event,last_producer\n";
  for_each_step(trace, [&](const StepView& view) {
    for (const Span& span : view.spans()) {
      const std::optional<Blocker> blocker = view.blocker(span);
      const Time base = span.picked_up;
      fmt::format_to(std::back_inserter(text), "{},{},{},{},{},{},{},{},{},{},{},{},{},{},{},{}\n",
                     to_text(trace.provenance.source), &view.step() - trace.steps.data(), span.worker,
                     csv_text(trace.task_name(span.task)), csv_text(trace.operator_of(span).role),
                     trace.tasks[span.task].bytes, base, span.ready(), base + span.weights_ready, base + span.finished,
                     span.end(), span.weight_wait, base + span.load_start, base + span.load_end,
                     blocker ? csv_text(trace.event_name(blocker->event)) : "",
                     blocker ? csv_text(trace.task_name(blocker->producer->task)) : "");
    }
  });
  return text;
}

}  // namespace megaloom::trace
