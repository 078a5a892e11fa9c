#include "gui/timeline/minimap.h"

#include <QMouseEvent>
#include <QPainter>

#include "gui/timeline/paint.h"
#include "gui/timeline/timeline_view.h"

namespace megaloom::gui {

Minimap::Minimap(TimelineView& view) : view_(view) {
  setObjectName("minimap");
  setFixedHeight(fontMetrics().height() + 12);
  setCursor(Qt::PointingHandCursor);
  setToolTip("The whole trace. Drag to move the view.");
  connect(&view, &TimelineView::moved, this, qOverload<>(&QWidget::update));
}

QRectF Minimap::area() const {
  const QRectF& lanes = view_.frame().geometry.lanes;
  return {lanes.left(), 5, lanes.width(), height() - 7.0};
}

double Minimap::ns_per_pixel() const {
  const trace::Timeline& timeline = view_.frame().timeline();
  return static_cast<double>(timeline.end - timeline.start) / area().width();
}

void Minimap::paintEvent(QPaintEvent* /*event*/) {
  QPainter painter(this);
  painter.fillRect(rect(), theme().canvas);
  if (view_.is_empty()) return;
  const Frame& frame = view_.frame();
  const auto start = static_cast<double>(frame.timeline().start);
  paint_curve(painter, area(), frame.timeline().busy, {start, ns_per_pixel()}, frame.geometry.workers,
              theme().tint(theme().text, 0.3F));
  const QRectF window(area().left() + (frame.geometry.start - start) / ns_per_pixel(), area().top() - 1,
                      std::max((frame.geometry.end() - frame.geometry.start) / ns_per_pixel(), 3.0),
                      area().height() + 1);
  QColor wash = theme().accent;
  wash.setAlphaF(0.14F);
  painter.setBrush(wash);
  painter.setPen(theme().accent);
  painter.drawRect(window);
}

void Minimap::mousePressEvent(QMouseEvent* event) { mouseMoveEvent(event); }

void Minimap::mouseMoveEvent(QMouseEvent* event) {
  if (view_.is_empty()) return;
  const Geometry& geometry = view_.frame().geometry;
  const double middle =
      static_cast<double>(view_.frame().timeline().start) + (event->position().x() - area().left()) * ns_per_pixel();
  view_.look_at(middle - (geometry.end() - geometry.start) / 2, geometry.ns_per_pixel);
}

}  // namespace megaloom::gui
