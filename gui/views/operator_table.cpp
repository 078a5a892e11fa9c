#include "gui/views/operator_table.h"

#include "core/support/text.h"
#include "gui/support/text.h"

namespace megaloom::gui {

void show_operators(Table& table, const Shown& shown, const char* whose, bool by_layer) {
  const auto all = [timeline = shown.timeline, by_layer]() -> const std::vector<trace::OperatorStats>& {
    return by_layer ? timeline->analysis.operators : timeline->analysis.roles;
  };
  const auto op = [all](int row) -> const trace::OperatorStats& { return all()[row]; };
  double longest = 1e-9;
  for (const trace::OperatorStats& one : all()) longest = std::max(longest, one.path_us);
  table.set_rows(
      static_cast<int>(all().size()),
      {{.title = QString("Operator") + whose,
        .meaning = "Click to single it out on the timeline.",
        .value = [=](int row) { return to_qt(op(row).name); },
        .swatch =
            [=](int row) { return shown.hues(by_layer ? shown.timeline->trace.operators[row].role : op(row).name); }},
       {.title = formatted("On path, µs {}", to_text(shown.timeline->trace.provenance.source)),
        .meaning = "Its share of the critical path, with the hop (the signal from its producer) into it",
        .value = [=](int row) { return op(row).path_us; },
        .format = decimals(1),
        .bar = [=](int row) { return op(row).path_us / longest; }},
       {"Tasks", "In a step", [=](int row) { return op(row).tasks; }, decimals(0)},
       {"Bytes", "Streamed in a step", [=](int row) { return op(row).bytes; },
        [](double bytes) { return to_qt(human_bytes(std::llround(bytes))); }},
       {"TB/s", "From its first load request until its last bytes arrive",
        [=](int row) { return op(row).bytes_per_us() / 1e6; }, decimals(2)},
       {"Imbalance", "Microseconds from its average task's end to its last one's",
        [=](int row) { return op(row).imbalance_us / op(row).count; }, decimals(2)},
       {"Signal", "Microseconds from the last producer's signal until a task has its inputs",
        [=](int row) { return op(row).signal_us / op(row).count; }, decimals(2)}});
}

}  // namespace megaloom::gui
