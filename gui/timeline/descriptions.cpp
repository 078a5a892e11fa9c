#include "gui/timeline/descriptions.h"

#include "core/support/text.h"
#include "gui/support/text.h"
#include "gui/timeline/paint.h"

namespace megaloom::gui {
namespace {

using trace::Span;
using trace::State;

std::string escaped(std::string_view name) { return to_qt(name).toHtmlEscaped().toStdString(); }

std::string unbroken(std::string_view html) { return fmt::format("<span style='white-space:nowrap'>{}</span>", html); }

std::string lasting(trace::Time ns) { return unbroken(duration_text(static_cast<double>(ns))); }

std::string with_swatch(const QColor& colour, std::string_view html) {
  return unbroken(fmt::format("<span style='color:{}'>■</span>&nbsp;{}", colour.name().toStdString(), html));
}

/// A title with the source of its times, then rows of a label and a text.
class Sheet {
 public:
  Sheet(const trace::Timeline& timeline, const std::string& title) : timeline_(timeline), trace_(timeline.trace) {
    const Source source = trace_.provenance.source;
    html_ = fmt::format("<b>{}</b> <span style='color:{}'>{}</span><table cellspacing=0 cellpadding=1>", title,
                        theme().of(source).name().toStdString(), to_text(source));
  }

  void add(std::string_view label, const std::string& html) {
    if (html.empty()) return;
    html_ += fmt::format("<tr><td style='color:{}; white-space:pre'>{}  </td><td>{}</td></tr>",
                         theme().faint_text.name().toStdString(), label, html);
  }

  [[nodiscard]] std::string moment(trace::Time time) const {
    return unbroken(fmt::format("{:.2f} µs", static_cast<double>(time - timeline_.start) / 1e3));
  }
  [[nodiscard]] std::string event(std::uint32_t index) const {
    return escaped(trace_.event_name(index)) +
           (trace_.event_tensors[trace_.events[index].tensor].in_data ? " (in-data)" : " (counter)");
  }
  [[nodiscard]] std::string link(const Span& span) const {
    return fmt::format("<a href='{}'>{}</a>", &span - trace_.spans.data(), escaped(trace_.task_name(span.task)));
  }
  [[nodiscard]] std::string link_with_sm(const Span& span) const {
    return fmt::format("{} on {}", link(span), unbroken(trace_.worker_name(static_cast<int>(span.worker))));
  }

  template <class Item, class Format>
  void add_list(std::string_view label, std::span<const Item> items, const Format& format) {
    const std::size_t shown = std::min<std::size_t>(items.size(), 3);
    add(label, join(items.first(shown), ", ", format) +
                   (shown < items.size() ? fmt::format(" and {} more", items.size() - shown) : ""));
  }

  void add_states(const trace::Breakdown& states, double all) {
    std::string html;
    for (std::size_t state = 0; state < states.size(); ++state) {
      html += unbroken(fmt::format("{} {:.1f}%", trace::kStateNames.at(state),
                                   100 * states.at(state) / std::max(all, 1e-9))) +
              (state + 1 < states.size() ? ", " : "");
    }
    add("SM time", html);
  }

  [[nodiscard]] QString finish() const { return QString::fromStdString(html_ + "</table>"); }

 private:
  const trace::Timeline& timeline_;
  const trace::Trace& trace_;
  std::string html_;
};

std::string title_of(const trace::Trace& trace, const Pick& pick) {
  const std::string length = lasting(pick.phase.end - pick.phase.start);
  const std::string task = escaped(trace.task_name(pick.span->task));
  const std::string sm = trace.worker_name(pick.worker);
  if (pick.track == trace::Track::kLoader) {
    return pick.phase.state == trace::kRingFull ? fmt::format("The ring of {} was full for {}", sm, length)
                                                : fmt::format("{} streamed for {}, {}", sm, task, length);
  }
  switch (pick.phase.state) {
    case State::kCompute: return fmt::format("{} on {}", task, sm);
    case State::kEvents: return fmt::format("{} waited {} for an event", sm, length);
    case State::kWeights: return fmt::format("{} waited {} for weights", sm, length);
    case State::kQueue: return fmt::format("{} waited {} on a ready queue", sm, length);
    case State::kIdle: return fmt::format("{} had nothing left for {}", sm, length);
    default: return fmt::format("{} took {} between tasks", sm, length);
  }
}

std::string times_of(const Span& span) {
  return fmt::format("events {}, weights {}, compute {}, signal {}", lasting(span.inputs_ready),
                     lasting(span.weight_wait), lasting(span.compute()), lasting(span.signalled - span.finished));
}

void add_stream(Sheet& sheet, const trace::Trace& trace, const Span& span) {
  const std::int64_t bytes = trace.tasks[span.task].bytes;
  if (bytes == 0) return sheet.add("bytes", "none streamed");
  sheet.add("bytes",
            fmt::format("{}, requested from {} to {}", unbroken(human_bytes(bytes)),
                        sheet.moment(span.picked_up + span.load_start), sheet.moment(span.picked_up + span.load_end)));
}

void add_blocker(Sheet& sheet, const Selection& selection) {
  const std::optional<trace::Blocker>& blocker = selection.neighbours.blocker;
  if (!blocker) return sheet.add("event", "none: the task only fetched its inputs");
  const Span& span = *selection.span;
  sheet.add("event", sheet.event(blocker->event));
  sheet.add("producer", fmt::format("{}, the last of its {}", sheet.link_with_sm(*blocker->producer),
                                    selection.neighbours.producers.size()));
  sheet.add("fired", blocker->fired <= span.ready()
                         ? fmt::format("at {}, {} before the task had its inputs", sheet.moment(blocker->fired),
                                       lasting(span.ready() - blocker->fired))
                         : fmt::format("at {}; the task began on earlier inputs", sheet.moment(blocker->fired)));
}

void add_task(Sheet& sheet, const trace::Trace& trace, const Selection& selection) {
  const Span& span = *selection.span;
  const trace::Operator& op = trace.operator_of(span);
  const auto event = [&](std::uint32_t index) { return sheet.event(index); };
  const auto link = [&](const Span* other) { return sheet.link(*other); };
  sheet.add("tile", escaped(op.tile) + (op.dynamic ? ", scheduled dynamically" : ", scheduled statically"));
  sheet.add("ran", fmt::format("{} to {}", sheet.moment(span.picked_up), sheet.moment(span.end())));
  sheet.add("times", times_of(span));
  add_stream(sheet, trace, span);
  if (const auto& blocker = selection.neighbours.blocker)
    sheet.add("last input", sheet.link_with_sm(*blocker->producer));
  sheet.add_list("waits on", trace.waits(span.task), event);
  sheet.add_list("notifies", trace.notifies(span.task), event);
  sheet.add_list("producers", std::span(selection.neighbours.producers), link);
  sheet.add_list("consumers", std::span(selection.neighbours.consumers), link);
}

}  // namespace

QString describe_trace(const trace::Timeline& timeline) {
  const trace::Trace& trace = timeline.trace;
  const trace::Provenance& origin = trace.provenance;
  Sheet sheet(timeline, fmt::format("{} tasks on {} SMs", trace.spans.size(), trace.workers));
  sheet.add_states(timeline.analysis.total, timeline.analysis.span_us * trace.workers);
  if (origin.untraced_us > 0)
    sheet.add("untraced", fmt::format("{:.1f} µs; the timer steps by {} ns", origin.untraced_us, origin.timer_step));
  sheet.add(
      "counters", join(trace.counters, ", ", [](const auto& counter) {
        const auto& [name, value] = counter;
        return unbroken(escaped(name.substr(0, name.rfind('_'))) + " " +
                        (name.ends_with("bytes") ? human_bytes(std::llround(value)) : fmt::format("{:.1f}%", value)));
      }));
  sheet.add("made by", escaped(fmt::format("Megaloom {}, {}", origin.version, origin.toolchain)));
  sheet.add_list("notices", std::span(trace.notices), escaped);
  sheet.add("try", "Click a task or a gap, or drag along the ruler.");
  return sheet.finish();
}

QString describe_selection(const trace::Timeline& timeline, const Selection& selection) {
  if (selection.span == nullptr) return describe_trace(timeline);
  const Span& span = *selection.span;
  Sheet sheet(timeline, title_of(timeline.trace, selection));
  if (selection.is_idle()) {
    sheet.add("step ends with", sheet.link_with_sm(span));
  } else if (selection.is_gap()) {
    sheet.add("task", sheet.link(span));
    if (selection.phase.state == State::kWeights) {
      add_stream(sheet, timeline.trace, span);
      sheet.add("drawn", "as one block; in fact there was a wait before each late ring stage");
    }
    if (selection.phase.state == State::kEvents || selection.neighbours.blocker) add_blocker(sheet, selection);
  } else {
    if (selection.track == trace::Track::kLoader) sheet.add("task", sheet.link(span));
    add_task(sheet, timeline.trace, selection);
  }
  return sheet.finish();
}

QString describe_range(const trace::Timeline& timeline, const trace::RangeStatistics& statistics) {
  const trace::Time length = statistics.end - statistics.start;
  const double all = static_cast<double>(length) / 1e3 * timeline.trace.workers;
  Sheet sheet(timeline, "A range of " + lasting(length));
  sheet.add("from", fmt::format("{} to {}, with {} tasks", sheet.moment(statistics.start), sheet.moment(statistics.end),
                                statistics.tasks));
  sheet.add_states(statistics.states, all);
  sheet.add("memory", fmt::format("{:.2f} TB/s, inferred from the loaders", statistics.bytes_per_us / 1e6));
  const std::span roles(statistics.compute_by_role);
  sheet.add("compute", join(roles.first(std::min<std::size_t>(roles.size(), 12)), ", ", [&](const auto& role) {
              return unbroken(fmt::format("{} {:.1f}%", escaped(role.first), 100 * role.second / all));
            }));
  return sheet.finish();
}

QString pick_tooltip(const trace::Timeline& timeline, const Pick& pick) {
  if (pick.span == nullptr) return {};
  Sheet sheet(timeline, unbroken(title_of(timeline.trace, pick)));
  if (pick.is_idle()) return sheet.finish();
  if (pick.is_gap() || pick.track == trace::Track::kLoader)
    sheet.add("task", escaped(timeline.trace.task_name(pick.span->task)));
  if (!pick.is_gap()) {
    sheet.add("times", unbroken(times_of(*pick.span)));
  } else if (const auto blocker = timeline.view(timeline.step_of(*pick.span)).blocker(*pick.span)) {
    sheet.add("producer", escaped(timeline.trace.task_name(blocker->producer->task)));
  }
  return sheet.finish();
}

QString strips_tooltip(const Frame& frame, double x) {
  const trace::Timeline& timeline = frame.timeline();
  const double start = frame.geometry.time_at(x);
  const double end = frame.geometry.time_at(x + 1);
  Sheet sheet(timeline, "At " + lasting(std::llround(start) - timeline.start));
  sheet.add("busy",
            unbroken(fmt::format("{:.0f} of {} SMs compute", timeline.busy.mean(start, end), timeline.trace.workers)));
  sheet.add("memory",
            unbroken(fmt::format("{:.2f} TB/s, inferred from the loaders", timeline.memory.mean(start, end) / 1e6)));
  if (!timeline.trace.dram.empty()) sheet.add("line", unbroken("the DRAM counter, in a separate step"));
  return sheet.finish();
}

QString legend_of(const Frame& frame) {
  constexpr std::size_t kMostRoles = 20;
  std::vector<std::string> entries;
  if (frame.display.colour_by == ColourBy::kState) {
    for (std::size_t state = 0; state + 1 < trace::kStateNames.size(); ++state)
      entries.push_back(with_swatch(theme().states.at(state), trace::kStateNames.at(state)));
  } else {
    const std::vector<trace::OperatorStats>& roles = frame.timeline().analysis.roles;
    for (std::size_t role = 0;
         frame.display.colour_by == ColourBy::kOperator && role < std::min(roles.size(), kMostRoles); ++role) {
      entries.push_back(
          with_swatch(frame.shown.hues(roles[role].name),
                      fmt::format("<a href='{}' style='color:{}; text-decoration:none'>{}</a>", role,
                                  theme().text.name().toStdString(), escaped(roles[role].name.substr(0, 40)))));
    }
    if (frame.display.colour_by == ColourBy::kLayer)
      entries.push_back(with_swatch(theme().hues[0], "layers 0, 7, 14 …"));
    entries.push_back(with_swatch(theme().tint(theme().hues[0], kWeightsTint), "tinted: waits for weights"));
    entries.push_back(with_swatch(theme().wait, "grey: waits for an event"));
  }
  entries.push_back(unbroken("□&nbsp;idle"));
  if (frame.display.loaders) entries.push_back(with_swatch(theme().wait, "on a loader: ring full"));
  return QString::fromStdString(join(entries, " &nbsp; "));
}

}  // namespace megaloom::gui
