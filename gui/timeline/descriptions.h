#pragma once

#include "gui/timeline/frame.h"

namespace megaloom::gui {

// Rich text, in which every name is escaped. A link's target is an index into the trace's spans.

QString describe_trace(const trace::Timeline& timeline);
QString describe_selection(const trace::Timeline& timeline, const Selection& selection);
QString describe_range(const trace::Timeline& timeline, const trace::RangeStatistics& statistics);

QString pick_tooltip(const trace::Timeline& timeline, const Pick& pick);
QString strips_tooltip(const Frame& frame, double x);
/// What the colours mean. A link's target is an index into the analysis's roles.
QString legend_of(const Frame& frame);

}  // namespace megaloom::gui
