#include <QPainter>

#include "gui/support/text.h"
#include "gui/timeline/paint.h"

namespace megaloom::gui {
namespace {

void paint_in_gutter(QPainter& painter, const QRectF& beside, const QString& text) {
  painter.drawText(QRectF(0, beside.top(), beside.left() - 6, beside.height()),
                   Qt::AlignRight | Qt::AlignVCenter | Qt::TextDontClip, text);
}

void paint_ruler(QPainter& painter, const Frame& frame) {
  const Geometry& geometry = frame.geometry;
  const auto origin = static_cast<double>(frame.timeline().start);
  const double step = tick_step(std::max(96 * geometry.ns_per_pixel, 1.0));
  const bool in_ms = step >= 1e6;
  const double unit = in_ms ? 1e6 : 1e3;
  for (auto tick = std::llround(std::ceil((geometry.start - origin) / step));; ++tick) {
    const double time = static_cast<double>(tick) * step;
    const double x = geometry.x_of(std::llround(origin + time));
    if (x >= geometry.ruler.right()) break;
    painter.setPen(theme().faint_text);
    painter.drawLine(QLineF(x, geometry.ruler.top() + 5, x, geometry.ruler.bottom() - 1));
    const QString label = formatted("{:.{}f} {}", time / unit, tick_decimals(step / unit), in_ms ? "ms" : "µs");
    if (x + painter.fontMetrics().horizontalAdvance(label) + 4 > geometry.ruler.right()) break;
    painter.drawText(geometry.ruler.translated(x + 4 - geometry.ruler.left(), 0), Qt::AlignVCenter, label);
  }
}

/// The hardware counter ran in a step of its own, so its samples are repeated over each step that is wide enough.
void paint_dram_samples(QPainter& painter, const Frame& frame, const QRectF& strip, double most) {
  const trace::Timeline& timeline = frame.timeline();
  const Geometry& geometry = frame.geometry;
  painter.setPen(theme().text);
  const std::size_t last = timeline.step_at(std::llround(geometry.end()));
  for (std::size_t index = timeline.step_at(std::llround(geometry.start)); index <= last; ++index) {
    const trace::Step& step = timeline.trace.steps[index];
    if (geometry.x_of(step.end) - geometry.x_of(step.start) < 200) continue;
    QPolygonF line;
    for (const auto& [start, end, bytes] : timeline.trace.dram) {
      const double rate = bytes * 1e3 / static_cast<double>(std::max<trace::Time>(end - start, 1));
      const QPointF point(geometry.x_of(step.start + (start + end) / 2),
                          strip.bottom() - strip.height() * std::clamp(rate / most, 0.0, 1.0));
      if (line.empty() || point.x() >= line.back().x() + 1) line << point;
    }
    painter.drawPolyline(line);
  }
}

void paint_strips(QPainter& painter, const Frame& frame) {
  const trace::Timeline& timeline = frame.timeline();
  const auto& [busy, memory] = frame.geometry.strips;
  const trace::Window window = {frame.geometry.start, frame.geometry.ns_per_pixel};
  const double read_rate = timeline.trace.provenance.bytes_per_us;
  paint_curve(painter, busy, timeline.busy, window, timeline.trace.workers, theme().tint(theme().hues[0], 0.75F));
  paint_curve(painter, memory, timeline.memory, window, read_rate, theme().tint(theme().hues[2], 0.55F));
  painter.save();
  painter.setClipRect(memory);
  painter.setRenderHint(QPainter::Antialiasing);
  paint_dram_samples(painter, frame, memory, read_rate);
  painter.restore();
  painter.setPen(theme().faint_text);
  paint_in_gutter(painter, busy, "busy SMs");
  paint_in_gutter(painter, memory, formatted("{:.1f} TB/s", read_rate / 1e6));
}

void paint_lane_names(QPainter& painter, const Geometry& geometry, const trace::Trace& trace) {
  const double height = painter.fontMetrics().height();
  const auto every =
      static_cast<int>(tick_step(std::max(height * (geometry.pitch >= height ? 1 : 1.8) / geometry.pitch, 1.0)));
  const auto name = [&](QRectF lane, const QString& text) {
    if (lane.center().y() < geometry.lanes.top() || lane.center().y() > geometry.lanes.bottom() - height / 2) return;
    if (lane.center().y() < geometry.lanes.top() + height / 2)
      lane.moveCenter({lane.center().x(), geometry.lanes.top() + height / 2});
    paint_in_gutter(painter, lane, text);
  };
  painter.setPen(theme().faint_text);
  for (int worker = geometry.first_worker(); worker < geometry.end_worker(); ++worker) {
    if (worker % every == 0) name(geometry.lane(worker), formatted("{}", trace.worker_name(worker, true)));
    if (geometry.loaders && geometry.pitch >= 2 * height) name(geometry.lane(worker, trace::Track::kLoader), "loader");
  }
}

}  // namespace

void paint_curve(QPainter& painter, const QRectF& area, const trace::Curve& curve, trace::Window window, double most,
                 const QColor& colour) {
  painter.fillRect(area, theme().tint(theme().text, 0.04F));
  const QRect whole = area.toRect();
  const auto height_at = [&](int x) {
    const double start = window.start + x * window.cell_ns;
    return qRound(whole.height() * std::clamp(curve.mean(start, start + window.cell_ns) / most, 0.0, 1.0));
  };
  for (int left = 0, right = 1, height = height_at(0); left < whole.width(); ++right) {
    const int next = height_at(right);
    if (next == height && right < whole.width()) continue;
    painter.fillRect(whole.left() + left, whole.bottom() + 1 - height, right - left, height, colour);
    left = right;
    height = next;
  }
}

void paint_scales(QPainter& painter, const Frame& frame) {
  paint_ruler(painter, frame);
  if (!frame.geometry.strips[0].isEmpty()) paint_strips(painter, frame);
  paint_lane_names(painter, frame.geometry, frame.timeline().trace);
}

}  // namespace megaloom::gui
