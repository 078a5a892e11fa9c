#include <QPainter>

#include "gui/support/text.h"
#include "gui/timeline/paint.h"

namespace megaloom::gui {
namespace {

QPointF point_on(const Geometry& geometry, const trace::Span& span, trace::Time time) {
  return {geometry.x_of(time), geometry.lane(static_cast<int>(span.worker)).center().y()};
}

/// A bar on each stretch, and a line to the next. Stretches that would crowd a pixel are left out.
void paint_critical_path(QPainter& painter, const Frame& frame) {
  const Geometry& geometry = frame.geometry;
  const std::vector<trace::Segment>& path = frame.timeline().critical_paths;
  const bool is_crowded = frame.timeline().analysis.span_us * 1e3 < 150 * geometry.ns_per_pixel;
  const auto first_to_reach = [&](auto from, double time) {
    return std::partition_point(from, path.end(),
                                [time](const trace::Segment& one) { return static_cast<double>(one.end) < time; });
  };
  QList<QRectF> bars;
  QList<QLineF> links;
  for (auto next = first_to_reach(path.begin(), geometry.start);
       next != path.end() && static_cast<double>(next->start) <= geometry.end();) {
    const trace::Segment& segment = *next++;
    const bool is_marked = frame.cause && trace::is_part_of(frame.timeline().trace, segment, *frame.cause);
    if (!is_marked && !frame.display.critical_path) continue;
    const QPointF from = point_on(geometry, *segment.span, segment.start);
    const double width = std::max(geometry.x_of(segment.end) - from.x(), 1.0);
    const double height = is_marked ? 6 : 3;
    bars.emplace_back(from.x(), from.y() - height / 2, width, height);
    if (is_crowded) {
      next = first_to_reach(next, static_cast<double>(segment.end) + geometry.ns_per_pixel);
      continue;
    }
    if (is_marked)
      painter.fillRect(QRectF(from.x(), geometry.lanes.top(), width, geometry.lanes.height()),
                       QColor(128, 128, 128, 56));
    if (frame.display.critical_path && next != path.end() && next->start == segment.end &&
        next->span->worker != segment.span->worker) {
      links.emplace_back(point_on(geometry, *segment.span, segment.end), point_on(geometry, *next->span, segment.end));
    }
  }
  painter.setPen(theme().tint(theme().text, 0.6F));
  painter.drawLines(links);
  painter.setPen(Qt::NoPen);
  painter.setBrush(theme().text);
  painter.drawRects(bars);
}

void paint_arrow(QPainter& painter, const QLineF& line, const QColor& colour, double width) {
  painter.setPen(QPen(colour, width));
  painter.drawLine(line);
  if (line.length() < 1) return;
  const QPointF along = (line.p2() - line.p1()) * ((4 + 2.5 * width) / line.length());
  const QPointF across(-along.y() * 0.4, along.x() * 0.4);
  painter.setPen(Qt::NoPen);
  painter.setBrush(colour);
  painter.drawPolygon(QPolygonF({line.p2(), line.p2() - along + across, line.p2() - along - across}));
}

void paint_arrows(QPainter& painter, const Frame& frame) {
  constexpr std::size_t kMostArrows = 160;
  const Geometry& geometry = frame.geometry;
  const trace::Span& span = *frame.selection.span;
  const trace::Neighbours& neighbours = frame.selection.neighbours;
  const auto arrow = [&](const trace::Span& from, const trace::Span& to) {
    return QLineF(point_on(geometry, from, from.picked_up + from.finished), point_on(geometry, to, to.ready()));
  };
  const auto paint_all = [&](std::span<const trace::Span* const> others, bool are_producers) {
    QColor colour = theme().text;
    const bool are_many = others.size() > 16;
    colour.setAlphaF(are_many ? 0.22F : 0.6F);
    painter.setRenderHint(QPainter::Antialiasing, !are_many);  // which would take a third of the frame
    for (const trace::Span* other : others.first(std::min(others.size(), kMostArrows))) {
      paint_arrow(painter, are_producers ? arrow(*other, span) : arrow(span, *other), colour, 1);
    }
  };
  if (!frame.selection.is_gap()) {
    paint_all(neighbours.producers, true);
    paint_all(neighbours.consumers, false);
  }
  painter.setRenderHint(QPainter::Antialiasing);
  if (neighbours.blocker) paint_arrow(painter, arrow(*neighbours.blocker->producer, span), theme().text, 2);
}

void paint_outline(QPainter& painter, const QRectF& box, Qt::PenStyle style) {
  painter.setBrush(Qt::NoBrush);
  for (const QPen& pen : {QPen(theme().canvas, 4), QPen(theme().text, 1.6, style)}) {
    painter.setPen(pen);
    painter.drawRect(box.adjusted(-1, -1, 1, 1));
  }
}

void paint_selection(QPainter& painter, const Frame& frame) {
  const Selection& selection = frame.selection;
  const Geometry& geometry = frame.geometry;
  const QRectF near = geometry.lanes.adjusted(-8, -8, 8, 8);  // dashing a long outline is slow
  if (const trace::Span* holder = selection.holder()) {
    paint_outline(painter, geometry.box(static_cast<int>(holder->worker), holder->ready(), holder->end()) & near,
                  Qt::DotLine);
  }
  const trace::Track track = geometry.loaders ? selection.track : trace::Track::kTiles;
  paint_outline(painter, geometry.box(selection.worker, selection.phase.start, selection.phase.end, track) & near,
                Qt::SolidLine);
  if (!selection.is_idle()) paint_arrows(painter, frame);
}

void paint_range(QPainter& painter, const Geometry& geometry, trace::Time start, trace::Time end) {
  const QRectF area = geometry.ruler | geometry.lanes;
  const QRectF band(QPointF(geometry.x_of(start), area.top()), QPointF(geometry.x_of(end), area.bottom()));
  if (!band.intersects(area)) return;
  QColor wash = theme().accent;
  wash.setAlphaF(0.16F);
  painter.fillRect(band & area, wash);
  painter.setPen(theme().accent);
  painter.drawLines({QLineF(band.topLeft(), band.bottomLeft()), QLineF(band.topRight(), band.bottomRight())});
  const QString length = to_qt(duration_text(static_cast<double>(end - start)));
  QRectF label(0, 0, painter.fontMetrics().horizontalAdvance(length) + 10, geometry.ruler.height() - 2);
  label.moveCenter({(band & area).center().x(), geometry.ruler.center().y()});
  painter.fillRect(label, theme().accent);
  painter.setPen(theme().canvas);
  painter.drawText(label, Qt::AlignCenter, length);
}

}  // namespace

void paint_marks(QPainter& painter, const Frame& frame) {
  painter.save();
  painter.setClipRect(frame.geometry.lanes);
  if (frame.display.critical_path || frame.cause) paint_critical_path(painter, frame);
  painter.setRenderHint(QPainter::Antialiasing);
  if (frame.selection.span != nullptr) paint_selection(painter, frame);
  painter.restore();
  if (const auto& range = frame.range) paint_range(painter, frame.geometry, range->first, range->second);
}

}  // namespace megaloom::gui
